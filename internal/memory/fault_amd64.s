#include "textflag.h"

#define SIGBUS 7
#define SI_CODE 8       // in siginfo_t; it is positive if the kernel sent the signal
#define CONTEXT_PC 0xa8 // in ucontext_t

// func copyOrFault(dst, src unsafe.Pointer, n int) bool
TEXT ·copyOrFault(SB), NOSPLIT|NOFRAME, $0-25
	MOVQ	dst+0(FP), DI
	MOVQ	src+8(FP), SI
	MOVQ	n+16(FP), CX
	CMPQ	CX, $2048
	JLT	pairs
	REP; MOVSB
pairs:
	CMPQ	CX, $32
	JLT	words
	MOVOU	(SI), X0
	MOVOU	16(SI), X1
	MOVOU	X0, (DI)
	MOVOU	X1, 16(DI)
	ADDQ	$32, SI
	ADDQ	$32, DI
	SUBQ	$32, CX
	JMP	pairs
words:
	CMPQ	CX, $8
	JLT	bytes
	MOVQ	(SI), AX
	MOVQ	AX, (DI)
	ADDQ	$8, SI
	ADDQ	$8, DI
	SUBQ	$8, CX
	JMP	words
bytes:
	TESTQ	CX, CX
	JEQ	done
	MOVB	(SI), AX
	MOVB	AX, (DI)
	INCQ	SI
	INCQ	DI
	DECQ	CX
	JMP	bytes
done:
	MOVB	$1, ret+24(FP)
	RET

// func swapOrFault(p, old *uint64, next uint64) bool
TEXT ·swapOrFault(SB), NOSPLIT|NOFRAME, $0-25
	MOVQ	p+0(FP), DI
	MOVQ	old+8(FP), SI
	MOVQ	next+16(FP), CX
	MOVQ	(SI), AX
	LOCK
	CMPXCHGQ	CX, (DI)
	MOVQ	AX, (SI)
	MOVB	$1, ret+24(FP)
	RET

// func faulted(a, b, c uintptr) bool
TEXT ·faulted(SB), NOSPLIT|NOFRAME, $0-25
	MOVB	$0, ret+24(FP)
	RET

// The signal is in DI, its siginfo_t in SI and its ucontext_t in DX. Only AX is changed.
//
// func onFault()
TEXT ·onFault(SB), NOSPLIT|NOFRAME, $0-0
	CMPL	SI_CODE(SI), $0
	JLE	pass
	MOVQ	CONTEXT_PC(DX), AX
	CMPQ	AX, ·copyCode+0(SB)
	JCS	swap
	CMPQ	AX, ·copyCode+8(SB)
	JCS	ours
swap:
	CMPQ	AX, ·swapCode+0(SB)
	JCS	pass
	CMPQ	AX, ·swapCode+8(SB)
	JCC	pass
ours:
	LEAQ	·faulted(SB), AX
	MOVQ	AX, CONTEXT_PC(DX)
	RET
pass:
	MOVQ	·nextSegv(SB), AX
	CMPL	DI, $SIGBUS
	CMOVQEQ	·nextBus(SB), AX
	JMP	AX

// func entries() (copying, swapping, handler uintptr)
TEXT ·entries(SB), NOSPLIT, $0-24
	LEAQ	·copyOrFault(SB), AX
	MOVQ	AX, copying+0(FP)
	LEAQ	·swapOrFault(SB), AX
	MOVQ	AX, swapping+8(FP)
	LEAQ	·onFault(SB), AX
	MOVQ	AX, handler+16(FP)
	RET
