// Stands in for the driver and the runtime compiler of CUDA and of HIP, and for cuBLAS, so that their kernels run on
// the CPU. It is stricter than hardware: what a GPU would get wrong only now and then goes wrong here every time.
//
// This file holds what its parts share. Every entry point but the compiler's holds `Lock`, so one thing runs at a time.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

#include "machine.h"

// The values are CUDA's.
enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    MISALIGNED_ADDRESS = 716,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
};

#define CUDA(name, ...) extern "C" __attribute__((visibility("default"))) int name(__VA_ARGS__)
#define HIP CUDA

// Defines a function under both of its names.
#define BOTH(cuda, hip, ...)                              \
    HIP(hip, __VA_ARGS__) __attribute__((alias(#cuda))); \
    CUDA(cuda, __VA_ARGS__)

// Returns from the caller unless a status is success.
#define TRY(status) \
    if (const Status failure = (status)) return failure

// device.cpp

struct Lock {
    Lock();
    ~Lock();
};

// The most that one workgroup may ask for, and what it may have without asking.
const unsigned MOST_THREADS = 1024, MOST_SHARED_BYTES = 227 << 10, PLAIN_SHARED_BYTES = 48 << 10;
// HIP has one limit.
const unsigned HIP_SHARED_BYTES = 64 << 10;

// Ten times the major number plus the minor: 90, or the value of STAND_IN_CAPABILITY.
int capability();

// Keeps a reason, which the error string of that status gives on this thread.
Status fail(Status status, const std::string& reason);
const std::string& last_reason();

// Fails unless this thread has a current context.
Status require_context();

// What this thread has asked for. What is captured in a graph does not count as a launch.
struct Counts {
    uint64_t graph_launches, launches, uploads, uploaded_bytes, downloads, downloaded_bytes, compilations, gemms;
};
extern thread_local Counts counts;

// compiler.cpp

// A "cubin": this, and then a shared library.
struct Image {
    char magic[8];
    uint64_t bytes;
    // The capability that it was compiled for, and whether newer devices can run it too, as they can PTX.
    uint32_t capability, portable;
};
const char IMAGE_MAGIC[] = "standin";

// A path in the temporary folder that no other thread or process has.
std::string temporary_path(const char* extension);

// memory.cpp

// Pages that can be reached, between two that cannot.
char* map_guarded(size_t bytes);

// Whether a range lies inside one allocation of the device.
bool is_allocated(const void* address, size_t bytes);

// workgroup.cpp

struct Launch {
    const std::string& name;
    Machine* machine;
    const Entry* entry;
    unsigned groups, threads, shared_bytes;
    const void* parameter;
};

void connect(Machine* machine);
Status run(const Launch& launch);

// These are for what a running thread calls.
[[noreturn]] void fault(Status status, const char* reason);
bool is_shared(const void* address, size_t bytes);

// warp.cpp

const unsigned WARP = 32;
void run_together(Collective kind, Registers* const (&lanes)[WARP]);

// streams.cpp

struct Stream;

// Something that a stream or a graph does.
struct Work {
    std::function<Status()> run;
    bool is_kernel = false;
    // Memory that it uses as scratch, so that nothing may run beside it with the same.
    const void* workspace = nullptr;
};

// Adds to the stream's queue, or to the graph that it is capturing.
Status submit(Stream* stream, Work work);

// Runs the stream's queue, and gives the first failure of what this thread put there.
Status synchronize(Stream* stream);

// Runs every queue, as the calls that wait for the whole device do. Failures stay with their streams.
void drain_streams();

// graphs.cpp

struct Graph;

// The graph that a stream is capturing, or null.
Graph*& capture_of(Stream* stream);
void capture(Graph* graph, Work work);

// modules.cpp

struct Function;

// The fields that `CUDA_KERNEL_NODE_PARAMS` and `CUlaunchConfig` have in common.
struct Geometry {
    unsigned grid[3], block[3], shared_bytes;
};

// Checks a launch, and copies its parameter.
Status prepare_launch(Function* function, const Geometry& geometry, void** parameters, Work* work);
