/* An Xtion as OpenNI2's own headers describe it: mirrored, 320x240 by default, and able
   to register depth. The left half of the mirrored image is 0.8 m away and red. */
#include <OniCAPI.h>
#include <OniCProperties.h>
#include "fake_sdk.h"

struct _OniStream { OniVideoMode mode; };
static OniVideoMode depth_modes[] = {{ONI_PIXEL_FORMAT_DEPTH_1_MM, 320, 240, 30}, {ONI_PIXEL_FORMAT_DEPTH_1_MM, 640, 480, 30}};
static OniVideoMode colour_modes[] = {{ONI_PIXEL_FORMAT_RGB888, 320, 240, 30}, {ONI_PIXEL_FORMAT_RGB888, 640, 480, 30}};
static OniSensorInfo depth = {ONI_SENSOR_DEPTH, 2, depth_modes}, colour = {ONI_SENSOR_COLOR, 2, colour_modes};
static OniDeviceInfo listed[] = {{"1d27/0601@1/2", "PrimeSense", "PS1080"}, {"1d27/0601@1/3", "PrimeSense", "PS1080"}};
static long exposure;
static bool is_depth(OniStreamHandle stream) { return stream->mode.pixelFormat != ONI_PIXEL_FORMAT_RGB888; }
static const OniStatus OK = ONI_STATUS_OK;

OniStatus oniInitialize(int version) { return version == ONI_API_VERSION ? OK : ONI_STATUS_ERROR; }
void oniShutdown() {}
const char *oniGetExtendedError() { return "\tthe device was disconnected\n"; }
OniStatus oniGetDeviceList(OniDeviceInfo **devices, int *count) { *devices = listed; *count = 2; return OK; }
OniStatus oniReleaseDeviceList(OniDeviceInfo *) { return OK; }
OniStatus oniDeviceOpen(const char *uri, OniDeviceHandle *device) { *device = (OniDeviceHandle)strdup(uri); return OK; }
OniStatus oniDeviceClose(OniDeviceHandle device) { free(device); return OK; }
const OniSensorInfo *oniDeviceGetSensorInfo(OniDeviceHandle, OniSensorType type) { return type == ONI_SENSOR_DEPTH ? &depth : &colour; }

OniStatus oniDeviceGetProperty(OniDeviceHandle device, int key, void *data, int *size) {
    if (key == ONI_DEVICE_PROPERTY_SERIAL_NUMBER) snprintf((char *)data, *size, "SN%s", strrchr((char *)device, '/') + 1);
    return OK;
}
OniStatus oniDeviceSetProperty(OniDeviceHandle device, int key, const void *data, int) {
    if (key == ONI_DEVICE_PROPERTY_IMAGE_REGISTRATION && *(int *)data == ONI_IMAGE_REGISTRATION_DEPTH_TO_COLOR)
        log_call("register %s", (char *)device);
    return OK;
}
OniStatus oniDeviceCreateStream(OniDeviceHandle device, OniSensorType type, OniStreamHandle *stream) {
    *stream = new _OniStream{oniDeviceGetSensorInfo(device, type)->pSupportedVideoModes[0]};
    return OK;
}
void oniStreamDestroy(OniStreamHandle stream) { delete stream; }
OniStatus oniStreamStart(OniStreamHandle) { return OK; }
OniStatus oniStreamSetProperty(OniStreamHandle stream, int key, const void *data, int size) {
    if (key == ONI_STREAM_PROPERTY_VIDEO_MODE && size == sizeof stream->mode) stream->mode = *(OniVideoMode *)data;
    return OK;
}
OniStatus oniStreamGetProperty(OniStreamHandle stream, int key, void *data, int *) {
    if (key == ONI_STREAM_PROPERTY_MIRRORING) *(OniBool *)data = TRUE;
    /* PS1080 reports the depth lens's field of view for every stream; other drivers report each lens's. */
    bool is_colour_lens = !is_depth(stream) && has_state("colour-fov");
    if (key == ONI_STREAM_PROPERTY_HORIZONTAL_FOV) *(float *)data = is_colour_lens ? 1.2f : 1.0145f;
    if (key == ONI_STREAM_PROPERTY_VERTICAL_FOV) *(float *)data = is_colour_lens ? 0.9481f : 0.7898f;
    return OK;
}
OniStatus oniWaitForAnyStream(OniStreamHandle *streams, int, int *index, int) {
    if (is_depth(streams[*index = 0])) exposure = wait_for_exposure();
    else if (has_state("no-colour")) return ONI_STATUS_TIME_OUT;
    return exposure < 0 ? ONI_STATUS_ERROR : OK;
}

OniStatus oniStreamReadFrame(OniStreamHandle stream, OniFrame **out) {
    OniFrame *frame = *out = new OniFrame();
    int width = frame->width = stream->mode.resolutionX, height = frame->height = stream->mode.resolutionY;
    frame->videoMode = stream->mode;
    frame->timestamp = exposure * 33333;
    frame->stride = width * (is_depth(stream) ? 2 : 3);
    frame->data = calloc(height, frame->stride);
    for (int i = 0; i < width * height; i++) {
        bool left = i % width < width / 2;
        if (is_depth(stream)) ((uint16_t *)frame->data)[i] = left ? 800 : 2000 + exposure % 2;
        else ((uint8_t *)frame->data)[3 * i] = left ? 255 : 0;
    }
    return OK;
}
void oniFrameRelease(OniFrame *frame) { free(frame->data); delete frame; }
