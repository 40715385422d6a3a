package message

import (
	"math/big"
	"strconv"
)

// appendDecimal prints an IEEE 754 decimal of 4, 8 or 16 bytes in the binary
// integer encoding, as its coefficient and its exponent of ten.
func appendDecimal(dst, encoded []byte) []byte {
	exponentBits, bias := 8, 101
	switch len(encoded) {
	case 8:
		exponentBits, bias = 10, 398
	case 16:
		exponentBits, bias = 14, 6176
	}
	if encoded[0]&0x7c == 0x7c {
		return append(dst, "NaN"...)
	}
	if encoded[0]&0x80 != 0 {
		dst = append(dst, '-')
	}
	if encoded[0]&0x78 == 0x78 {
		return append(dst, "Infinity"...)
	}
	// After the sign, the bits 11 announce a coefficient that starts with an implied 100.
	implied := encoded[0]&0x60 == 0x60
	coefficientBits := 8*len(encoded) - 1 - exponentBits
	if implied {
		coefficientBits -= 2
	}
	all := new(big.Int).SetBytes(encoded)
	high, coefficient := new(big.Int).QuoRem(all, new(big.Int).Lsh(big.NewInt(1), uint(coefficientBits)), new(big.Int))
	if implied {
		coefficient.SetBit(coefficient, coefficientBits+2, 1)
	}
	dst = coefficient.Append(dst, 10)
	if exponent := high.Int64()&(1<<exponentBits-1) - int64(bias); exponent != 0 {
		dst = strconv.AppendInt(append(dst, 'e'), exponent, 10)
	}
	return dst
}
