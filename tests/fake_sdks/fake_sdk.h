/* Shared code of the fake camera SDKs. The directory $FAKE_SDK_DIRECTORY holds their state and frames:
   `state` is ok, unplug, hang, freeze or segfault, and `calls` receives a log. */
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAKE_SDK_DIRECTORY"), name);
    return fopen(path, mode);
}

static int has_state(const char *expected) {
    char state[32] = "";
    FILE *file = open_file("state", "r");
    fgets(state, sizeof state, file);
    fclose(file);
    return strcmp(state, expected) == 0;
}

static void log_call(const char *format, ...) {
    va_list arguments;
    FILE *file = open_file("calls", "a");
    va_start(arguments, format);
    fprintf(file, "%d ", getpid());
    vfprintf(file, format, arguments);
    fputc('\n', file);
    va_end(arguments);
    fclose(file);
}

/* Reads record `number` of a file of equal records, wrapping at its end. */
static void read_record(const char *name, long number, void *buffer, long size) {
    FILE *file = open_file(name, "rb");
    fseek(file, 0, SEEK_END);
    fseek(file, number % (ftell(file) / size) * size, SEEK_SET);
    fread(buffer, size, 1, file);
    fclose(file);
}

/* Waits for the next exposure and returns its number, or -1 when unplugged. */
static long wait_for_exposure(void) {
    static long number = -1;
    usleep(50000);
    printf("vendor log on standard output\n");
    fflush(stdout);
    if (has_state("unplug")) return -1;
    if (has_state("segfault")) {
        struct rlimit no_core = {0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        raise(SIGSEGV);
    }
    if (has_state("hang")) {
        log_call("hang");
        for (;;) pause();
    }
    return has_state("freeze") ? 0 : ++number;
}
