/* The runner on MIMXRT798S core 0: code runs in place from the flash on XSPI0.
   Names with a leading underscore are asked for by the SDK's start-up code or by cortex_m/.
   An exported application defines the sizes of its stack and heap. */
ENTRY(Reset_Handler)

MEMORY {
  /* The boot ROM reads the flash's configuration at offset 0, and the image at 0x4000. */
  flash_config (R) : ORIGIN = 0x28000000, LENGTH = 16K
  flash (RX) : ORIGIN = 0x28004000, LENGTH = 64M - 16K
  /* As far as NXP's own NPU applications go. */
  sram (RWX) : ORIGIN = 0x20000000, LENGTH = 5312K
}

/* Named, so that no segment takes in the ELF's own headers and sends a flasher outside the flash. */
PHDRS {
  flash_config PT_LOAD;
  text PT_LOAD;
  pools PT_NULL;
  data PT_LOAD;
  zeroed PT_NULL;
}

SECTIONS {
  .flash_config : {
    __image_start = .;
    KEEP(*(.flash_conf))
  } > flash_config :flash_config

  .text : {
    __text_start = .;
    __Vectors = .;
    __VECTOR_TABLE = .;
    KEEP(*(.isr_vector))
    /* The first has the default handlers of SDKs whose start-up code is in C. */
    *(.after_vectors* .text .text.*)
    KEEP(*(.init))
    KEEP(*(.fini))
    __text_end = .;
  } > flash :text

  .rodata : {
    EXCLUDE_FILE(*libNeutron*.a:*) *(.rodata .rodata.*)
    *(.ARM.extab* .eh_frame .got .got.*)
  } > flash

  .ARM.exidx : {
    __exidx_start = .;
    *(.ARM.exidx*)
    __exidx_end = .;
  } > flash

  .init_array : ALIGN(4) {
    __preinit_array_start = .;
    KEEP(*(.preinit_array))
    __preinit_array_end = .;
    __init_array_start = .;
    KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*)))
    KEEP(*(.init_array))
    __init_array_end = .;
    __fini_array_start = .;
    KEEP(*(.fini_array*))
    __fini_array_end = .;
    . = ALIGN(16);
  } > flash

  /* The NPU does not see the core's cache. BOARD_ConfigMPU makes this section non-cacheable, in
     steps of 32 bytes. It includes the heap, where the Neutron driver may keep a model's context. */
  .hil_pools (NOLOAD) : {
    __NCACHE_REGION_START = .;
    *(.hil_pools .hil_pools.*)
    . = ALIGN(32);
    __HeapBase = .;
    end = .;
    . += DEFINED(hil_heap_bytes) ? hil_heap_bytes : 64K;
    __HeapLimit = .;
    . = ALIGN(32);
    /* From here on, memory stays uncached even while the pools are cached, as DMA needs. */
    __noncachedata_start__ = .;
    __noncachedata_init_end__ = .;
    *(NonCacheable)
    . = ALIGN(32);
    __noncachedata_end__ = .;
  } > sram :pools

  .data : ALIGN(16) {
    __data_start__ = .;
    /* This ends the uncached region. As part of .data, it gets its first values with the rest. */
    *(NonCacheable.init)
    . += 1;
    . = ALIGN(32);
    __ncache_region_end = .;
    /* Code that reprograms the flash's clock cannot run from the flash. */
    *(CodeQuickAccess DataQuickAccess CacheLineData.init)
    /* The NPU cannot read flash. NXP's applications keep these libraries' constants in SRAM too. */
    *libNeutron*.a:*(.rodata .rodata.*)
    *(.data .data.*)
    . = ALIGN(4);
    __data_end__ = .;
  } > sram AT > flash :data
  __NCACHE_REGION_SIZE = ABSOLUTE(__ncache_region_end - __NCACHE_REGION_START);
  __etext = LOADADDR(.data);
  __image_end = LOADADDR(.data) + SIZEOF(.data);
  __NDATA_ROM = __image_end;
  _image_size = __image_end - ORIGIN(flash);

  .bss (NOLOAD) : ALIGN(16) {
    __bss_start__ = .;
    *(CacheLineData .bss .bss.* COMMON)
    . = ALIGN(4);
    __bss_end__ = .;
  } > sram AT > sram :zeroed

  .stack (NOLOAD) : ALIGN(32) {
    __StackLimit = .;
    . += DEFINED(hil_stack_bytes) ? hil_stack_bytes : 128K;
    __StackTop = .;
    __stack = .;
  } > sram
}
