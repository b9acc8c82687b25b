//go:build race

#include "textflag.h"

// func compareAndSwap(p *uint64, old, next uint64) bool
TEXT ·compareAndSwap(SB), NOSPLIT, $0-25
	MOVD	p+0(FP), R0
	MOVD	old+8(FP), R1
	MOVD	next+16(FP), R2
retry:
	LDAXR	(R0), R3
	CMP	R1, R3
	BNE	done
	STLXR	R2, (R0), R4
	CBNZ	R4, retry
done:
	CSET	EQ, R0
	MOVB	R0, ret+24(FP)
	RET
