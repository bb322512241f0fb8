// Included ahead of llama.cpp's sources. GCC 12 takes `_tile_loadconfig` to read 8 bytes and not 64,
// and drops the stores that set the rest. llama.cpp then dies on its first AMX product.
#ifdef __AMX_TILE__
#include <immintrin.h>
#undef _tile_loadconfig
#define _tile_loadconfig(config) __asm__ volatile("ldtilecfg %0" : : "m"(*(const char(*)[64])(config)))
#endif
