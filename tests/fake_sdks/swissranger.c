/* libmesasr's ABI over recorded frames. */
#include "fake_sdk.h"

enum { WIDTH = 176, HEIGHT = 144, PIXELS = WIDTH * HEIGHT, SERIAL = 0x4000012f };

typedef struct { int32_t kind, data_type; void *data; uint16_t width, height; } Image;
typedef struct {
    struct { float xyz[3][PIXELS]; uint16_t distance[PIXELS], amplitude[PIXELS], confidence[PIXELS]; } frame;
    Image images[3];
    int mode;
} Camera;

static int open_camera(Camera **camera) {
    if (has_state("unplug")) return -1;
    *camera = calloc(1, sizeof(Camera));
    return 1;
}

int SR_OpenUSB(Camera **camera, uint32_t serial) {
    log_call("usb %x", serial);
    return serial && serial != SERIAL ? 0 : open_camera(camera);
}
int SR_OpenETH(Camera **camera, const char *address) { log_call("eth %s", address); return open_camera(camera); }
int SR_Close(Camera *camera) { log_call("close"); free(camera); return 0; }
unsigned SR_ReadSerial(Camera *camera) { return SERIAL; }
void SR_SetTimeout(Camera *camera, int ms) { log_call("timeout %d", ms); }
int SR_SetMode(Camera *camera, int mode) { log_call("mode %x", mode); camera->mode = mode; return 0; }
int SR_SetModulationFrequency(Camera *camera, int code) { log_call("frequency %d", code); return 0; }
int SR_SetIntegrationTime(Camera *camera, uint8_t steps) { log_call("integration %d", steps); return 2; }
int SR_SetAmplitudeThreshold(Camera *camera, uint16_t minimum) { log_call("threshold %d", minimum); return 4; }
int SR_SetAutoExposure(Camera *camera, uint8_t minimum, uint8_t maximum, uint8_t percent, uint8_t level) {
    log_call("auto %d %d %d %d", minimum, maximum, percent, level);
    return 0;
}

int SR_Acquire(Camera *camera) {
    long number = wait_for_exposure();
    if (number < 0) return -19;
    read_record("swissranger", number, &camera->frame, sizeof camera->frame);
    return 3 * PIXELS * 2;
}

/* Not in the usual order, to detect a reader that ignores the image type. */
int SR_GetImageList(Camera *camera, Image **images) {
    camera->images[0] = (Image){1, 3, camera->frame.amplitude, WIDTH, HEIGHT};
    camera->images[1] = (Image){0, 3, camera->frame.distance, WIDTH, HEIGHT};
    camera->images[2] = (Image){8, 3, camera->frame.confidence, WIDTH, HEIGHT};
    *images = camera->images;
    return camera->mode & 0x100 ? 3 : 2;
}

int SR_CoordTrfFlt(Camera *camera, char *x, char *y, char *z, int pitch_x, int pitch_y, int pitch_z) {
    for (int i = 0; i < PIXELS; i++) {
        *(float *)(x + i * pitch_x) = camera->frame.xyz[0][i];
        *(float *)(y + i * pitch_y) = camera->frame.xyz[1][i];
        *(float *)(z + i * pitch_z) = camera->frame.xyz[2][i];
    }
    return 0;
}
