/* Files, and memory that ends at an inaccessible page, so that an access past the end is a crash. */
#include <stdio.h>
#include <sys/mman.h>

enum { GUARD_SIZE = 65536 };
static FILE *input, *output;

static void open_files(void) { input = fopen("input.bin", "rb"), output = fopen("output.bin", "wb"); }
static int read_bytes(void *target, size_t size) { return fread(target, 1, size, input) == size; }
static void write_bytes(const void *source, size_t size) { fwrite(source, 1, size, output); }

static void *allocate(size_t size) {
    const size_t rounded = (size + GUARD_SIZE - 1) / GUARD_SIZE * GUARD_SIZE;
    char *start = (char *)mmap(NULL, rounded + 2 * GUARD_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + GUARD_SIZE;
    mprotect(start, rounded, PROT_READ | PROT_WRITE);
    return start + rounded - size;
}

static void free_memory(void) {}
static void start_measurement(void) {}
static void stop_measurement(response *result) { (void)result; }
