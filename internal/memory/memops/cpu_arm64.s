#include "textflag.h"

// func Fence()
TEXT ·Fence(SB), NOSPLIT, $0-0
	DMB	$0xb // ISH
	RET

// func LoadFence()
TEXT ·LoadFence(SB), NOSPLIT, $0-0
	DMB	$0x9 // ISHLD
	RET

// func prefetch(mem []byte, offs []uint64)
TEXT ·prefetch(SB), NOSPLIT, $0-48
	MOVD	mem_base+0(FP), R0
	MOVD	offs_base+24(FP), R1
	MOVD	offs_len+32(FP), R2
	CBZ	R2, done
next:
	MOVD.P	8(R1), R3
	ADD	R0, R3
	PRFM	(R3), PLDL1KEEP
	SUB	$1, R2
	CBNZ	R2, next
done:
	RET
