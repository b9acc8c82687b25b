//go:build race

#include "textflag.h"

// func compareAndSwap(p *uint64, old, next uint64) bool
TEXT ·compareAndSwap(SB), NOSPLIT, $0-25
	MOVQ	p+0(FP), BX
	MOVQ	old+8(FP), AX
	MOVQ	next+16(FP), CX
	LOCK
	CMPXCHGQ	CX, (BX)
	SETEQ	ret+24(FP)
	RET
