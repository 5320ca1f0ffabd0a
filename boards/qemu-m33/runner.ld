/* mps2-an505. The first 7 MiB of its main RAM play the flash: see board.toml. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x80000000, LENGTH = 7M
  POOLS (rw) : ORIGIN = 0x80700000, LENGTH = 9M
  RAM (rw)   : ORIGIN = 0x38000000, LENGTH = 3M /* The flash algorithm has the fourth. */
}

ENTRY(Reset_Handler)

SECTIONS {
  .text : {
    __image_start = .;
    KEEP(*(.vectors))
    __text_start = .;
    *(.text .text.*)
    __text_end = .;
  } > FLASH
  .rodata : ALIGN(16) { *(.rodata .rodata.*) *(.ARM.extab*) } > FLASH
  .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } > FLASH
  .init_array : ALIGN(4) {
    __init_array_start = .;
    KEEP(*(SORT(.init_array.*)))
    KEEP(*(.init_array))
    __init_array_end = .;
  } > FLASH

  /* An exported application defines the sizes of its stack and heap. */
  .stack (NOLOAD) : {
    __StackLimit = .;
    . += DEFINED(hil_stack_bytes) ? hil_stack_bytes : 64K;
    __StackTop = .;
  } > RAM
  .data : ALIGN(16) {
    __data_start = .;
    *(.data .data.*) *(.got .got.*)
    . = ALIGN(4);
    __data_end = .;
  } > RAM AT > FLASH
  __data_load = LOADADDR(.data);
  __image_end = __data_load + SIZEOF(.data);
  .bss (NOLOAD) : ALIGN(16) { __bss_start = .; *(.bss .bss.* COMMON) __bss_end = .; } > RAM AT > RAM
  .heap (NOLOAD) : ALIGN(16) {
    __HeapBase = .;
    . += DEFINED(hil_heap_bytes) ? hil_heap_bytes : 64K;
    __HeapLimit = .;
  } > RAM
  .hil_pools (NOLOAD) : { *(.hil_pools) } > POOLS

  /DISCARD/ : { *(.fini_array*) *(.eh_frame) }
}
