#include "go_asm.h"
#include "textflag.h"

#define EACH(label, op) \
label: \
	op	(AX) \
	ADDQ	DX, AX \
	DECQ	CX \
	JNE	label \
	RET

// func cleanLines(first unsafe.Pointer, count, line int, how instruction)
TEXT ·cleanLines(SB), NOSPLIT, $0-32
	MOVQ	first+0(FP), AX
	MOVQ	count+8(FP), CX
	MOVQ	line+16(FP), DX
	MOVQ	how+24(FP), BX
	CMPQ	BX, $const_clflushopt
	JEQ	unordered
	JGT	keeping
	EACH(ordered, CLFLUSH)
	EACH(unordered, CLFLUSHOPT)
	EACH(keeping, CLWB)

// AMD orders CLFLUSH by MFENCE alone.
//
// func StoreFence()
TEXT ·StoreFence(SB), NOSPLIT, $0-0
	MFENCE
	RET

// func cpuid(leaf uint32) (eax, ebx uint32)
TEXT ·cpuid(SB), NOSPLIT, $0-16
	MOVL	leaf+0(FP), AX
	XORL	CX, CX
	CPUID
	MOVL	AX, eax+8(FP)
	MOVL	BX, ebx+12(FP)
	RET
