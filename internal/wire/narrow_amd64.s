#include "textflag.h"

// func narrowBlocks(pairs, offs *uint64, n int) (all uint64)
TEXT ·narrowBlocks(SB), NOSPLIT, $0-32
	MOVQ pairs+0(FP), DI
	MOVQ offs+8(FP), SI
	MOVQ n+16(FP), CX
	PXOR X4, X4 // X4 and X5 gather every bit that is set.
	PXOR X5, X5

next:
	MOVOU  0(SI), X0
	MOVOU  16(SI), X1
	MOVOU  32(SI), X2
	MOVOU  48(SI), X3
	POR    X0, X4
	POR    X2, X5
	SHUFPS $0x88, X1, X0 // the low halves of both
	SHUFPS $0x88, X3, X2
	POR    X3, X1
	POR    X1, X4
	MOVOU  X0, 0(DI)
	MOVOU  X2, 16(DI)
	ADDQ   $64, SI
	ADDQ   $32, DI
	SUBQ   $4, CX
	JNZ    next
	POR    X5, X4
	PSHUFD $0xee, X4, X5
	POR    X5, X4
	MOVQ   X4, all+24(FP)
	RET

// func widenBlocks(offs, pairs *uint64, n int)
TEXT ·widenBlocks(SB), NOSPLIT, $0-24
	MOVQ offs+0(FP), DI
	MOVQ pairs+8(FP), SI
	MOVQ n+16(FP), CX
	PXOR X4, X4

next:
	MOVOU     0(SI), X0
	MOVOU     16(SI), X2
	MOVO      X0, X1
	MOVO      X2, X3
	PUNPCKLLQ X4, X0
	PUNPCKHLQ X4, X1
	PUNPCKLLQ X4, X2
	PUNPCKHLQ X4, X3
	MOVOU     X0, 0(DI)
	MOVOU     X1, 16(DI)
	MOVOU     X2, 32(DI)
	MOVOU     X3, 48(DI)
	ADDQ      $32, SI
	ADDQ      $64, DI
	SUBQ      $4, CX
	JNZ       next
	RET
