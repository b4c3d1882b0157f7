/* The MPS2 boards have 4 MiB for code and 4 MiB for data. The MPS3 has only 512 KiB for code. */
MEMORY {
    flash (rx) : ORIGIN = 0x00000000, LENGTH = ram_start == 0x20000000 ? 4M : 512K
    ram (rw) : ORIGIN = ram_start, LENGTH = 4M
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    .data : { *(.data*) } > ram
    .bss : { *(.bss*) *(COMMON) } > ram
    stack_top = ORIGIN(ram) + LENGTH(ram);
}
