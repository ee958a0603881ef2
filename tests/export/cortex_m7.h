/* Start-up code for QEMU's board mps2-an500, with files through semihosting. */
enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18, READ_BINARY = 1, WRITE_BINARY = 5 };
enum { EXIT_NORMALLY = 0x20026, EXIT_WITH_ERROR = 0x20023 };
enum { STACK_BOTTOM = 0x203c0000, STACK_TOP = 0x20400000, HEAP_START = 0x60000000, STACK_PATTERN = 0x5a5a5a5a };
enum { TIMER_CONTROL, TIMER_VALUE, TIMER_RELOAD };
enum { INSTRUCTIONS_PER_TICK = 40 }; /* A timer of 25 MHz, and one instruction per nanosecond. */
static volatile uint32_t *const timer = (uint32_t *)0x40000000, *const coprocessor_access = (uint32_t *)0xe000ed88;
static uintptr_t input, output, heap_end;

static uintptr_t call_host(uintptr_t operation, const void *arguments) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void free_memory(void) { heap_end = HEAP_START; }

static void *allocate(size_t size) {
    const uintptr_t start = heap_end;
    heap_end += (size + 3) / 4 * 4;
    return (void *)start;
}

static void open_files(void) {
    input = call_host(SYS_OPEN, (uintptr_t[]){(uintptr_t) "input.bin", READ_BINARY, 9});
    output = call_host(SYS_OPEN, (uintptr_t[]){(uintptr_t) "output.bin", WRITE_BINARY, 10});
    free_memory();
}

static int read_bytes(void *target, size_t size) {
    return call_host(SYS_READ, (uintptr_t[]){input, (uintptr_t)target, size}) == 0;
}

static void write_bytes(const void *source, size_t size) {
    call_host(SYS_WRITE, (uintptr_t[]){output, (uintptr_t)source, size});
}

static void start_measurement(void) {
    uintptr_t stack_pointer;
    __asm__ volatile("mov %0, sp" : "=r"(stack_pointer));
    for (uintptr_t address = STACK_BOTTOM; address < stack_pointer; address += 4) *(volatile uint32_t *)address = STACK_PATTERN;
    timer[TIMER_VALUE] = timer[TIMER_RELOAD] = UINT32_MAX;
    timer[TIMER_CONTROL] = 1;
}

static void stop_measurement(response *result) {
    result->instruction_count = (int64_t)(UINT32_MAX - timer[TIMER_VALUE]) * INSTRUCTIONS_PER_TICK;
    uintptr_t address = STACK_BOTTOM;
    while (*(volatile uint32_t *)address == STACK_PATTERN) address += 4;
    result->stack_size = STACK_TOP - address;
}

int main(void);

__attribute__((noinline)) static void run_main(void) {
    main();
    call_host(SYS_EXIT, (void *)EXIT_NORMALLY);
}

static void handle_fault(void) { call_host(SYS_EXIT, (void *)EXIT_WITH_ERROR); }

void _start(void) {
    *coprocessor_access |= 0xf << 20; /* Enables the FPU. */
    __asm__ volatile("dsb; isb" ::: "memory");
    run_main();
}

__attribute__((used, section(".vectors"))) static void (*const vectors[])(void) = {
    (void (*)(void))STACK_TOP, _start, handle_fault, handle_fault,
};
