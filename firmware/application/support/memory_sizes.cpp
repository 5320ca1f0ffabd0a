// Sizes for the linker script, in place of the test runner's. An empty or zero one is left alone.
#define HIL_TEXT(value) #value
#define HIL_DEFINE(symbol, bytes) asm(".global " #symbol "\n.set " #symbol ", " HIL_TEXT(bytes))

#if HIL_STACK_BYTES + 0
HIL_DEFINE(hil_stack_bytes, HIL_STACK_BYTES);
#endif
#if HIL_HEAP_BYTES + 0
HIL_DEFINE(hil_heap_bytes, HIL_HEAP_BYTES);
#endif
