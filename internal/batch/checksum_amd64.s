#include "textflag.h"

// STEP moves the four lanes of sum on by one round, and adds the data that lies there.
#define STEP(sum, at) \
	PREFETCHT0 (2048+at)(SI)       \
	VPCLMULQDQ $0x00, Z4, sum, Z5  \
	VPCLMULQDQ $0x11, Z4, sum, sum \
	VPTERNLOGQ $0x96, at(SI), Z5, sum

// func fold(folded *[256]byte, data []byte, factors *[2]uint64)
TEXT ·fold(SB), NOSPLIT, $0-40
	MOVQ            folded+0(FP), DI
	MOVQ            data_base+8(FP), SI
	MOVQ            data_len+16(FP), CX
	MOVQ            factors+32(FP), AX
	VBROADCASTI32X4 (AX), Z4
	MOVL            $0xffffffff, AX
	VMOVD           AX, X0
	VPXORQ          (SI), Z0, Z0
	VMOVDQU64       64(SI), Z1
	VMOVDQU64       128(SI), Z2
	VMOVDQU64       192(SI), Z3
	SUBQ            $256, CX

round:
	ADDQ $256, SI
	STEP(Z0, 0)
	STEP(Z1, 64)
	STEP(Z2, 128)
	STEP(Z3, 192)
	SUBQ $256, CX
	JNZ  round

	VMOVDQU64 Z0, (DI)
	VMOVDQU64 Z1, 64(DI)
	VMOVDQU64 Z2, 128(DI)
	VMOVDQU64 Z3, 192(DI)
	VZEROUPPER
	RET
