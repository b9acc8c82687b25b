#include "textflag.h"

// func prefetch(mem []byte, offs []uint64)
TEXT ·prefetch(SB), NOSPLIT, $0-48
	MOVQ	mem_base+0(FP), AX
	MOVQ	offs_base+24(FP), SI
	MOVQ	offs_len+32(FP), CX
	JMP	test
next:
	MOVQ	(SI), DX
	PREFETCHT0	(AX)(DX*1)
	ADDQ	$8, SI
test:
	DECQ	CX
	JGE	next
	RET

// func streamLines(dst, src *byte, n int)
TEXT ·streamLines(SB), NOSPLIT, $0-24
	MOVQ	dst+0(FP), DI
	MOVQ	src+8(FP), SI
	MOVQ	n+16(FP), CX
next:
	VMOVDQU	(SI), Y0
	VMOVDQU	32(SI), Y1
	VMOVDQU	64(SI), Y2
	VMOVDQU	96(SI), Y3
	VMOVNTDQ	Y0, (DI)
	VMOVNTDQ	Y1, 32(DI)
	VMOVNTDQ	Y2, 64(DI)
	VMOVNTDQ	Y3, 96(DI)
	ADDQ	$128, SI
	ADDQ	$128, DI
	SUBQ	$128, CX
	JG	next
	SFENCE
	VZEROUPPER
	RET
