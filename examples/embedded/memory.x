/* A small Cortex-M4F, at the addresses of the board that QEMU calls mps2-an386. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM : ORIGIN = 0x20000000, LENGTH = 128K
}
