/* Answers each request of input.bin in output.bin; see runners.py. */
#include "haarvest.h"

typedef struct {
    haarvest_options options;
    int32_t has_options, width, height, row_stride, format, pixel_size, capacity;
    int32_t workspace_size; /* 0 asks the library. */
} request;

typedef struct {
    int32_t status, row_size, workspace_size, stack_size;
    int64_t instruction_count;
} response;

#ifdef __linux__
#include "linux.h"
#else
#include "cortex_m7.h"
#endif

int main(void) {
    open_files();
    for (request r; read_bytes(&r, sizeof r); free_memory()) {
        uint8_t *pixels = allocate(r.pixel_size);
        read_bytes(pixels, r.pixel_size);
        const haarvest_image image = {pixels, r.width, r.height, r.row_stride, r.format};
        const haarvest_options *options = r.has_options ? &r.options : NULL;
        haarvest_detection *detections = allocate((r.capacity > 0 ? r.capacity : 0) * sizeof *detections);
        size_t size = r.workspace_size;
        response result = {.row_size = sizeof *detections};
        if (!size) result.status = haarvest_query_workspace_size(&image, options, &size);
        result.workspace_size = size;
        uint8_t *workspace = allocate(size);
        for (size_t index = 0; index < size; index++) workspace[index] = index * 151 + 255;
        if (result.status == 0) result.status = haarvest_init_workspace(workspace, size);
        if (result.status == 0) {
            start_measurement();
            result.status = haarvest_detect(workspace, &image, options, detections, r.capacity);
            stop_measurement(&result);
        }
        write_bytes(&result, sizeof result);
        const int count = result.status == HAARVEST_ERROR_CAPACITY ? r.capacity : result.status;
        if (count > 0) write_bytes(detections, count * sizeof *detections);
    }
    return 0;
}
