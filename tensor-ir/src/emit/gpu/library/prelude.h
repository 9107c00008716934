// What makes C++ read the syntax that it has in common with WGSL.
#define let const auto
#define var auto
typedef float f32;
typedef int i32;
typedef unsigned int u32;
typedef long long wide;
template <class T> static __device__ T select(T no, T yes, bool condition) { return condition ? yes : no; }
template <int BUFFERS, int WORDS> struct Arguments { char* buffers[BUFFERS]; i32 words[WORDS]; };
