//go:build !static

#include "textflag.h"

GLOBL ·entryAddress(SB), NOPTR|RODATA, $8
DATA ·entryAddress(SB)/8, $entry<>(SB)

// entry is a C function that takes a *call. It saves the registers that a C function must preserve and Go code does not.
TEXT entry<>(SB), NOSPLIT, $160-0
	STP   (R19, R20), 16(RSP)
	STP   (R21, R22), 32(RSP)
	STP   (R23, R24), 48(RSP)
	STP   (R25, R26), 64(RSP)
	MOVD  R27, 80(RSP)
	FSTPD (F8, F9), 96(RSP)
	FSTPD (F10, F11), 112(RSP)
	FSTPD (F12, F13), 128(RSP)
	FSTPD (F14, F15), 144(RSP)
	MOVD  R0, 8(RSP)
	CALL  ·callOnSystemStack(SB)
	LDP   16(RSP), (R19, R20)
	LDP   32(RSP), (R21, R22)
	LDP   48(RSP), (R23, R24)
	LDP   64(RSP), (R25, R26)
	MOVD  80(RSP), R27
	FLDPD 96(RSP), (F8, F9)
	FLDPD 112(RSP), (F10, F11)
	FLDPD 128(RSP), (F12, F13)
	FLDPD 144(RSP), (F14, F15)
	RET
