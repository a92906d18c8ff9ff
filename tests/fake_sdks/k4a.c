/* The k4a ABI: two cameras that look at a wall 1.5 m away, red on the left and blue on the right.
   As the SDK does, it stalls once 16 images or captures are held. */
#include <stdbool.h>
#include "fake_sdk.h"

typedef struct {
    int32_t colour_format, colour_resolution, depth_mode, fps;
    bool synchronised_only;
    int32_t depth_delay, sync_mode;
    uint32_t subordinate_delay;
    bool indicator_off;
} Configuration;
typedef struct { uint32_t index; Configuration configuration; } Device;
typedef struct { Device *device; long number; } Capture;
typedef struct { int width, height, stride; uint8_t pixels[]; } Image;

static const int SIZES[5][2] = {{0, 0}, {320, 288}, {640, 576}, {512, 512}, {1024, 1024}};
static int held_count;

uint32_t k4a_device_get_installed_count(void) { return has_state("unplug") ? 0 : 2; }
int k4a_device_open(uint32_t index, Device **device) {
    *device = calloc(1, sizeof(Device));
    (*device)->index = index;
    return 0;
}
void k4a_device_close(Device *device) { log_call("close %u", device->index); free(device); }

static int copy_string(const char *text, char *buffer, size_t *size) {
    size_t capacity = *size;
    *size = strlen(text) + 1;
    if (!buffer || capacity < *size) return 2;
    strcpy(buffer, text);
    return 0;
}
int k4a_device_get_serialnum(Device *device, char *buffer, size_t *size) {
    return copy_string(device->index ? "000222" : "000111", buffer, size);
}
int k4a_device_get_raw_calibration(Device *device, char *buffer, size_t *size) {
    char text[8192] = "";
    FILE *file = open_file("k4a.json", "r");
    fread(text, 1, sizeof text - 1, file);
    fclose(file);
    return copy_string(text, buffer, size);
}

int k4a_device_start_cameras(Device *device, const Configuration *c) {
    log_call("start %u format %d colour %d depth %d fps %d", device->index, c->colour_format,
         c->colour_resolution, c->depth_mode, c->fps);
    device->configuration = *c;
    if (has_state("needs-display") && !getenv("DISPLAY")) return 1; /* The depth engine needs an OpenGL context. */
    return (c->depth_mode == 4 && c->fps == 2) || (c->synchronised_only && !c->colour_resolution) ||
           c->depth_delay || c->sync_mode || c->subordinate_delay;
}
void k4a_device_stop_cameras(Device *device) { log_call("stop"); }

int k4a_device_get_capture(Device *device, Capture **capture, int32_t ms) {
    static int calls;
    if (calls++ == 0 || held_count >= 16) return 2;
    long number = wait_for_exposure();
    if (number < 0) return 1;
    *capture = malloc(sizeof(Capture));
    **capture = (Capture){device, number};
    held_count++;
    return 0;
}
void k4a_capture_release(Capture *capture) { held_count--; free(capture); }

static Image *new_image(int width, int height, int pixel_bytes) {
    int stride = width * pixel_bytes + 16;
    Image *image = calloc(1, sizeof(Image) + stride * height);
    *image = (Image){width, height, stride};
    held_count++;
    return image;
}
static Image *new_constant_image(Capture *capture, uint16_t value) {
    const int *size = SIZES[capture->device->configuration.depth_mode];
    Image *image = new_image(size[0], size[1], 2);
    for (int y = 0; y < image->height; y++)
        for (int x = 0; x < image->width; x++) ((uint16_t *)(image->pixels + y * image->stride))[x] = value;
    return image;
}
Image *k4a_capture_get_depth_image(Capture *capture) { return new_constant_image(capture, 1500 + capture->number % 2); }
Image *k4a_capture_get_ir_image(Capture *capture) { return new_constant_image(capture, 700); }
Image *k4a_capture_get_color_image(Capture *capture) {
    if (!capture->device->configuration.colour_resolution) return NULL;
    Image *image = new_image(1280, 720, 4);
    for (int y = 0; y < 720; y++)
        for (int x = 0; x < 1280; x++) image->pixels[y * image->stride + 4 * x + (x < 640 ? 2 : 0)] = 255;
    return image;
}
uint8_t *k4a_image_get_buffer(Image *image) { return image->pixels; }
int k4a_image_get_width_pixels(Image *image) { return image->width; }
int k4a_image_get_height_pixels(Image *image) { return image->height; }
int k4a_image_get_stride_bytes(Image *image) { return image->stride; }
void k4a_image_release(Image *image) { held_count--; free(image); }
