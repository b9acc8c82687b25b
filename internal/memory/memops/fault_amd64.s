#include "textflag.h"

#define SIGBUS 7
#define SI_CODE 8       // in siginfo_t; it is positive if the kernel sent the signal
#define CONTEXT_PC 0xa8 // in ucontext_t

// func copyOrFault(dst, src unsafe.Pointer, n int) bool
TEXT ·copyOrFault(SB), NOSPLIT|NOFRAME, $0-25
	MOVB	$0, ret+24(FP)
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
	MOVB	$0, ret+24(FP)
	MOVQ	p+0(FP), DI
	MOVQ	old+8(FP), SI
	MOVQ	next+16(FP), CX
	MOVQ	(SI), AX
	LOCK
	CMPXCHGQ	CX, (DI)
	MOVQ	AX, (SI)
	MOVB	$1, ret+24(FP)
	RET

// func faulted()
TEXT ·faulted(SB), NOSPLIT|NOFRAME, $0-0
	RET

// The signal is in DI, its siginfo_t in SI and its ucontext_t in DX. Only AX, CX and R8 are changed.
//
// func onFault()
TEXT ·onFault(SB), NOSPLIT|NOFRAME, $0-0
	CMPL	SI_CODE(SI), $0
	JLE	pass
	MOVQ	CONTEXT_PC(DX), AX
	LEAQ	·faultingCode(SB), R8
	MOVQ	$3, CX
next:
	CMPQ	AX, 0(R8)
	JCS	other
	CMPQ	AX, 8(R8)
	JCS	ours
other:
	ADDQ	$16, R8
	DECQ	CX
	JNE	next
pass:
	MOVQ	·nextSegv(SB), AX
	CMPL	DI, $SIGBUS
	CMOVQEQ	·nextBus(SB), AX
	JMP	AX
ours:
	LEAQ	·faulted(SB), AX
	MOVQ	AX, CONTEXT_PC(DX)
	RET

// func entries() (handler uintptr, faulting [3]uintptr)
TEXT ·entries(SB), NOSPLIT, $0-32
	LEAQ	·onFault(SB), AX
	MOVQ	AX, handler+0(FP)
	LEAQ	·copyOrFault(SB), AX
	MOVQ	AX, faulting_0+8(FP)
	LEAQ	·swapOrFault(SB), AX
	MOVQ	AX, faulting_1+16(FP)
	LEAQ	·applyWords(SB), AX
	MOVQ	AX, faulting_2+24(FP)
	RET
