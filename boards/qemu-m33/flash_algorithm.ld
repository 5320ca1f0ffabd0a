/* The sections that CMSIS prescribes for a flash algorithm. pyOCD wants some data, so it gets a word. */
ENTRY(Init)
PHDRS { code PT_LOAD; data PT_LOAD; }
SECTIONS {
  PrgCode 0 : { KEEP(*(.text .text.*)) . = ALIGN(4); } :code
  PrgData : { LONG(0) *(.data .data.*) } :data
  DevDscr : { KEEP(*(DevDscr)) } :data
  /DISCARD/ : { *(.ARM.exidx*) }
}
