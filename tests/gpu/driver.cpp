// Stands in for the driver and the runtime compiler of CUDA and of HIP, so that their kernels run on the processor.
//
// A program is first given to the vendor's real compiler, if REAL_NVRTC or REAL_HIPRTC names its library, and then
// to g++. The threads of a workgroup are coroutines, each of which runs alone from one barrier to the next, first to
// last and last to first in turn. So a missing barrier gives a wrong number every time.

#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>
#include <vector>

namespace {

enum Status { SUCCESS, INVALID, OUT_OF_MEMORY, DIVERGED };
const size_t MEMORY = size_t(1) << 30, STACK = 64 << 10;

// What the vendors' compilers know without being told. `exports` gives each kernel an entry that takes a pointer.
const char* HEADER = R"(
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
struct Index { int x; };
extern "C" {
Index threadIdx, blockIdx, gridDim;
void (*__syncthreads)();
float fmaf(float, float, float), powf(float, float), fmodf(float, float), floorf(float), ceilf(float), rintf(float),
    sqrtf(float), expf(float), expm1f(float), logf(float), log1pf(float), sinf(float), cosf(float), tanhf(float),
    erff(float);
}
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
template <class A> void enter(void (*kernel)(A), void* parameter) { kernel(*(A*) parameter); }
)";

std::string exports(const std::string& source) {
    std::string text;
    for (size_t at = 0; (at = source.find(") kernel_", at)) != std::string::npos; at++) {
        std::string name = source.substr(at + 2, source.find('(', at) - at - 2);
        text += "extern \"C\" void enter_" + name + "(void* parameter) { enter(" + name + ", parameter); }\n";
    }
    return text;
}

struct Program {
    std::string source, log, library;
};

template <class... Arguments> int call(void* library, const std::string& name, Arguments... arguments) {
    return ((int (*)(Arguments...)) dlsym(library, name.c_str()))(arguments...);
}

bool vendor_accepts(Program* program, const char* variable, std::string prefix, std::vector<const char*> options) {
    if (!getenv(variable)) return true;
    void *library = dlopen(getenv(variable), RTLD_NOW), *real;
    if (!library) return program->log = dlerror(), false;
    call(library, prefix + "CreateProgram", &real, program->source.c_str(), "kernels.cu", 0, nullptr, nullptr);
    int status = call(library, prefix + "CompileProgram", real, int(options.size()), options.data());
    size_t size = 0;
    call(library, prefix + "GetProgramLogSize", real, &size);
    program->log.resize(size + 1);
    if (size > 0) call(library, prefix + "GetProgramLog", real, program->log.data());
    call(library, prefix + "DestroyProgram", &real);
    return status == 0;
}

int build(Program* program) {
    static std::atomic<int> count;
    std::string name = "tensor-kernels-" + std::to_string(getpid()) + "-" + std::to_string(count++);
    std::string path = std::filesystem::temp_directory_path() / name;
    std::ofstream(path + ".cpp") << HEADER << program->source << exports(program->source);
    std::string command = "g++ -std=c++17 -Og -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique -fPIC -shared";
    int status = system((command + " -Wl,-Bsymbolic -o '" + path + ".so' '" + path + ".cpp'").c_str());
    remove((path + ".cpp").c_str());
    program->library = path + ".so";
    return status == 0 ? SUCCESS : INVALID;
}

struct Function {
    void (*enter)(void*);
    int *thread, *group, *groups;
};

struct Module {
    void* library;
    std::vector<Function*> functions;
};

// One launch runs at a time.
std::mutex stream;
ucontext_t scheduler, *running;
void (*entry)(void*), *parameter;
unsigned finished;

void barrier() { swapcontext(running, &scheduler); }

void thread_main() {
    entry(parameter);
    finished++;
}

}  // namespace

// Defines a function under both of its names.
#define BOTH(cuda, hip, ...)                                         \
    extern "C" int hip(__VA_ARGS__) __attribute__((alias(#cuda))); \
    extern "C" int cuda(__VA_ARGS__)

BOTH(nvrtcCreateProgram, hiprtcCreateProgram, Program** program, const char* source) {
    return *program = new Program{source, "", ""}, SUCCESS;
}
extern "C" int nvrtcCompileProgram(Program* program, int count, const char** options) {
    return vendor_accepts(program, "REAL_NVRTC", "nvrtc", {options, options + count}) ? build(program) : INVALID;
}
extern "C" int hiprtcCompileProgram(Program* program, int count, const char** given) {
    std::vector<const char*> options(given, given + count);
    options.push_back("--offload-arch=gfx942");
    return vendor_accepts(program, "REAL_HIPRTC", "hiprtc", options) ? build(program) : INVALID;
}
BOTH(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize, Program* p, size_t* size) { return *size = p->log.size() + 1, SUCCESS; }
BOTH(nvrtcGetProgramLog, hiprtcGetProgramLog, Program* p, char* log) { return strcpy(log, p->log.c_str()), SUCCESS; }
BOTH(nvrtcGetCUBINSize, hiprtcGetCodeSize, Program* p, size_t* size) { return *size = p->library.size() + 1, SUCCESS; }
BOTH(nvrtcGetCUBIN, hiprtcGetCode, Program* p, char* code) { return strcpy(code, p->library.c_str()), SUCCESS; }
BOTH(nvrtcDestroyProgram, hiprtcDestroyProgram, Program** program) { return delete *program, SUCCESS; }

// The real NVRTC asks the driver for a cache.
extern "C" int cuGetExportTable() { return INVALID; }
BOTH(cuInit, hipInit, unsigned) { return SUCCESS; }
BOTH(cuDeviceGetCount, hipGetDeviceCount, int* count) { return *count = 1, SUCCESS; }
BOTH(cuDeviceGet, hipDeviceGet, int* device, int number) { return *device = number, SUCCESS; }
BOTH(cuDeviceGetName, hipDeviceGetName, char* name, int size, int) { return snprintf(name, size, "stand-in"), SUCCESS; }
BOTH(cuDeviceComputeCapability, hipDeviceComputeCapability, int* major, int* minor, int) {
    return *major = 9, *minor = 0, SUCCESS;
}
BOTH(cuDevicePrimaryCtxRetain, hipDevicePrimaryCtxRetain, void** context, int) { return *context = &stream, SUCCESS; }
BOTH(cuCtxSetCurrent, hipCtxSetCurrent, void* context) { return context == &stream ? SUCCESS : INVALID; }
BOTH(cuCtxSynchronize, hipDeviceSynchronize) { return SUCCESS; }
BOTH(cuGetErrorString, hipDrvGetErrorString, int status, const char** text) {
    const char* texts[] = {"no error", "invalid argument", "out of memory", "some threads missed a barrier"};
    return *text = texts[status], SUCCESS;
}

// Fresh memory holds NaNs, so that reading it shows.
BOTH(cuMemAlloc_v2, hipMalloc, void** address, size_t bytes) {
    if (bytes > MEMORY || !(*address = malloc(bytes))) return OUT_OF_MEMORY;
    return memset(*address, 0xff, bytes), SUCCESS;
}
BOTH(cuMemFree_v2, hipFree, void* address) { return free(address), SUCCESS; }
BOTH(cuMemcpyHtoD_v2, hipMemcpyHtoD, void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), SUCCESS; }
BOTH(cuMemcpyDtoH_v2, hipMemcpyDtoH, void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), SUCCESS; }

BOTH(cuModuleLoadData, hipModuleLoadData, Module** module, const char* path) {
    void* library = dlopen(path, RTLD_NOW);
    remove(path);
    if (!library) return INVALID;
    *(void (**)()) dlsym(library, "__syncthreads") = barrier;
    return *module = new Module{library, {}}, SUCCESS;
}
BOTH(cuModuleUnload, hipModuleUnload, Module* module) {
    for (Function* function : module->functions) delete function;
    dlclose(module->library);
    return delete module, SUCCESS;
}
BOTH(cuModuleGetFunction, hipModuleGetFunction, Function** function, Module* module, const char* name) {
    auto index = [&](const char* name) { return (int*) dlsym(module->library, name); };
    auto enter = (void (*)(void*)) dlsym(module->library, (std::string("enter_") + name).c_str());
    module->functions.push_back(*function = new Function{enter, index("threadIdx"), index("blockIdx"), index("gridDim")});
    return enter ? SUCCESS : INVALID;
}

BOTH(cuLaunchKernel, hipModuleLaunchKernel, Function* function, unsigned groups, unsigned, unsigned, unsigned threads,
     unsigned, unsigned, unsigned, void*, void** parameters, void**) {
    if (groups == 0) return INVALID;
    std::lock_guard<std::mutex> guard(stream);
    static std::vector<char> stacks;
    static bool backward;
    std::vector<ucontext_t> contexts(threads);
    stacks.resize(threads * STACK);
    entry = function->enter, parameter = parameters[0], *function->groups = groups;
    for (unsigned group = 0; group < groups; group++) {
        *function->group = group;
        for (unsigned thread = 0; thread < threads; thread++) {
            getcontext(&contexts[thread]);
            contexts[thread].uc_stack = {&stacks[thread * STACK], 0, STACK};
            contexts[thread].uc_link = &scheduler;
            makecontext(&contexts[thread], thread_main, 0);
        }
        for (finished = 0; finished == 0; backward = !backward) {
            for (unsigned turn = 0; turn < threads; turn++) {
                *function->thread = backward ? threads - 1 - turn : turn;
                swapcontext(&scheduler, running = &contexts[*function->thread]);
            }
        }
        if (finished != threads) return DIVERGED;
    }
    return SUCCESS;
}
