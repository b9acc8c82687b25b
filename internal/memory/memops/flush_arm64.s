#include "textflag.h"

#define EACH(label, op) \
label: \
	DC	op, R0 \
	ADD	R2, R0 \
	SUB	$1, R1 \
	CBNZ	R1, label \
	RET

// func cleanLines(first unsafe.Pointer, count, line int, how instruction)
TEXT ·cleanLines(SB), NOSPLIT, $0-32
	MOVD	first+0(FP), R0
	MOVD	count+8(FP), R1
	MOVD	line+16(FP), R2
	MOVD	how+24(FP), R3
	DMB	$0xb // ISH: after whatever showed that the stores had been made
	CBNZ	R3, persistence
	EACH(coherence, CVAC)
	EACH(persistence, CVAP)

// func StoreFence()
TEXT ·StoreFence(SB), NOSPLIT, $0-0
	DSB	$0xf // SY
	RET

// func cacheType() uint64
TEXT ·cacheType(SB), NOSPLIT, $0-8
	MRS	CTR_EL0, R0
	MOVD	R0, ret+0(FP)
	RET
