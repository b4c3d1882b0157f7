#version 450
// Keeps more sums alive than a GPU has registers.

layout(local_size_x = 64) in;
layout(binding = 0) buffer Data { vec4 data[]; };

#define FOUR(F, n) F(n##0) F(n##1) F(n##2) F(n##3)
#define SIXTEEN(F, n) FOUR(F, n##0) FOUR(F, n##1) FOUR(F, n##2) FOUR(F, n##3)
#define ALL(F) SIXTEEN(F, a) SIXTEEN(F, b) SIXTEEN(F, c) SIXTEEN(F, d) SIXTEEN(F, e) SIXTEEN(F, f)
#define DECLARE(sum) vec4 sum = vec4(0);
#define ADD(sum) sum += data[at++];
#define STORE(sum) data[at++] = sum;

void main() {
    uint at = gl_GlobalInvocationID.x;
    ALL(DECLARE)
    while (at < data.length()) { ALL(ADD) }
    ALL(STORE)
}
