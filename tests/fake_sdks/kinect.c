/* The part of libfreenect that Debian's fakenect lacks: serial numbers, and registered depth. */
#include <sys/time.h>
#include "fake_sdk.h"

typedef struct {
    uint32_t reserved;
    int32_t resolution, format, bytes;
    int16_t width, height;
    int8_t data_bits, padding_bits, rate, is_valid;
} Mode;
typedef struct Attributes { struct Attributes *next; const char *serial; } Attributes;
typedef void (*Callback)(void *device, void *data, uint32_t stamp);

static Attributes second = {NULL, "B002"}, first = {&second, "A001"};
static Callback on_depth, on_video;
static uint16_t depth[480 * 640];
static uint8_t video[480 * 640 * 3];

int freenect_init(void **context, void *usb) { *context = &first; return 0; }
int freenect_shutdown(void *context) { return 0; }
void freenect_select_subdevices(void *context, int flags) {}
int freenect_num_devices(void *context) { return has_state("unplug") ? 0 : 2; }
int freenect_list_device_attributes(void *context, Attributes **list) { *list = context; return 2; }
void freenect_free_device_attributes(Attributes *list) {}
int freenect_open_device(void *context, void **device, int index) { *device = &first; return 0; }
int freenect_open_device_by_camera_serial(void *context, void **device, const char *serial) {
    log_call("open %s", serial);
    *device = &second;
    return strcmp(serial, second.serial) ? -1 : 0;
}
int freenect_close_device(void *device) { log_call("close"); return 0; }

Mode freenect_find_depth_mode(int resolution, int format) {
    return (Mode){0, resolution, format, sizeof depth, 640, 480, 16, 0, 30, 1};
}
Mode freenect_find_video_mode(int resolution, int format) {
    return (Mode){0, resolution, format, sizeof video, 640, 480, 24, 0, 30, 1};
}
int freenect_get_depth_mode_count(void) { return 6; }
Mode freenect_get_depth_mode(int number) { return freenect_find_depth_mode(1, number); }
int freenect_set_depth_mode(void *device, Mode mode) { log_call("depth %d", mode.format); return mode.is_valid - 1; }
int freenect_set_video_mode(void *device, Mode mode) { log_call("video %d", mode.format); return mode.is_valid - 1; }
void freenect_set_depth_callback(void *device, Callback callback) { on_depth = callback; }
void freenect_set_video_callback(void *device, Callback callback) { on_video = callback; }
int freenect_start_depth(void *device) { return 0; }
int freenect_start_video(void *device) { return 0; }
int freenect_stop_depth(void *device) { return 0; }
int freenect_stop_video(void *device) { return 0; }

int freenect_process_events_timeout(void *context, struct timeval *timeout) {
    long number = wait_for_exposure();
    if (number < 0) return -1;
    for (int i = 0; i < 480 * 640; i++) depth[i] = 1200 + number % 2, video[3 * i] = 200;
    if (on_video) on_video(&first, video, number);
    on_depth(&first, depth, number);
    memset(depth, 0, sizeof depth); /* The buffers are the library's again after a callback. */
    memset(video, 0, sizeof video);
    return 0;
}
