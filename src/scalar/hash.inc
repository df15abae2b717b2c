// MD5 of one number. Shared by the host and the GPU, so no includes and no guard.

/// The digest's second half as a fraction of 2^64, for the 4 or 8 low bytes of `bits`.
constexpr double md5_fraction(unsigned long long bits, unsigned bytes) {
  // 2^32 * abs(sin(i + 1)).
  constexpr unsigned sines[64] = {
      0xD76AA478, 0xE8C7B756, 0x242070DB, 0xC1BDCEEE, 0xF57C0FAF, 0x4787C62A, 0xA8304613,
      0xFD469501, 0x698098D8, 0x8B44F7AF, 0xFFFF5BB1, 0x895CD7BE, 0x6B901122, 0xFD987193,
      0xA679438E, 0x49B40821, 0xF61E2562, 0xC040B340, 0x265E5A51, 0xE9B6C7AA, 0xD62F105D,
      0x02441453, 0xD8A1E681, 0xE7D3FBC8, 0x21E1CDE6, 0xC33707D6, 0xF4D50D87, 0x455A14ED,
      0xA9E3E905, 0xFCEFA3F8, 0x676F02D9, 0x8D2A4C8A, 0xFFFA3942, 0x8771F681, 0x6D9D6122,
      0xFDE5380C, 0xA4BEEA44, 0x4BDECFA9, 0xF6BB4B60, 0xBEBFBC70, 0x289B7EC6, 0xEAA127FA,
      0xD4EF3085, 0x04881D05, 0xD9D4D039, 0xE6DB99E5, 0x1FA27CF8, 0xC4AC5665, 0xF4292244,
      0x432AFF97, 0xAB9423A7, 0xFC93A039, 0x655B59C3, 0x8F0CCC92, 0xFFEFF47D, 0x85845DD1,
      0x6FA87E4F, 0xFE2CE6E0, 0xA3014314, 0x4E0811A1, 0xF7537E82, 0xBD3AF235, 0x2AD7D2BB,
      0xEB86D391};
  constexpr unsigned turns[16] = {7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21};
  const unsigned message[3] = {static_cast<unsigned>(bits),
                               bytes == 4 ? 0x80 : static_cast<unsigned>(bits >> 32),
                               bytes == 4 ? 0 : 0x80U};
  unsigned a = 0x67452301;
  unsigned b = 0xEFCDAB89;
  unsigned c = ~a;
  unsigned d = ~b;
  for (unsigned i = 0; i < 64; ++i) {
    const unsigned mixes[4] = {(b & c) | (~b & d), (d & b) | (~d & c), b ^ c ^ d, c ^ (b | ~d)};
    const unsigned places[4] = {i, 5 * i + 1, 3 * i + 5, 7 * i};
    const unsigned place = places[i / 16] % 16;
    const unsigned word = place < 3 ? message[place] : (place == 14 ? 8 * bytes : 0);
    const unsigned sum = a + mixes[i / 16] + sines[i] + word;
    const unsigned turn = turns[i / 16 * 4 + i % 4];
    a = d;
    d = c;
    c = b;
    b += sum << turn | sum >> (32 - turn);
  }
  const unsigned long long high = d + 0x10325476;
  return static_cast<double>(high << 32 | (c + 0x98BADCFE)) * 0x1p-64;
}
