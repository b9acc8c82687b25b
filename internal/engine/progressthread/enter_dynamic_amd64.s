//go:build !static

#include "textflag.h"

GLOBL ·entryAddress(SB), NOPTR|RODATA, $8
DATA ·entryAddress(SB)/8, $entry<>(SB)

// entry is a C function that takes a *call. It saves the registers that a C function must preserve and Go code does not.
TEXT entry<>(SB), NOSPLIT, $48-0
	MOVQ BX, 8(SP)
	MOVQ R12, 16(SP)
	MOVQ R13, 24(SP)
	MOVQ R14, 32(SP)
	MOVQ R15, 40(SP)
	MOVQ DI, 0(SP)
	CALL ·callOnSystemStack(SB)
	MOVQ 8(SP), BX
	MOVQ 16(SP), R12
	MOVQ 24(SP), R13
	MOVQ 32(SP), R14
	MOVQ 40(SP), R15
	RET
