#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>

#include "emulator/machine.hpp"

namespace tilewise::emulator {
namespace {

/// It makes an address one that the host cannot use.
constexpr std::uintptr_t tag = std::uintptr_t{1} << 62;

struct Ledger {
  Ledger() = default;
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger() {
    const char* path = std::getenv("TILEWISE_EMULATED_COUNTS");
    if (path == nullptr || counts.empty()) return;
    std::ofstream file(path, std::ios::app);
    for (const auto& [what, times] : counts) file << what << " " << times << "\n";
  }

  struct Allocation {
    Index bytes;
    /// -1 for pinned memory of the host.
    int gpu;
  };

  std::map<const std::byte*, Allocation> allocations;
  std::map<std::string, Index> counts;
};

Ledger& ledger() {
  static Ledger only;
  return only;
}

Index capacity() { return setting("BYTES", Index{16} << 30); }

Index free_bytes() {
  Index left = capacity();
  for (const auto& [start, own] : ledger().allocations)
    left -= own.gpu == current_gpu() ? own.bytes : 0;
  return left;
}

void* poisoned(std::size_t bytes) {
  return std::memset(std::aligned_alloc(256, round_up(static_cast<Index>(bytes), 256)), 0xFF,
                     bytes);
}

bool is_on_gpu(const void* address) { return (std::bit_cast<std::uintptr_t>(address) & tag) != 0; }

const Ledger::Allocation* allocation_with(const std::byte* start, Index bytes) {
  const auto after = ledger().allocations.upper_bound(start);
  if (after == ledger().allocations.begin()) return nullptr;
  const auto& [first, own] = *std::prev(after);
  return start + bytes <= first + own.bytes ? &own : nullptr;
}

bool is_pageable(const void* address) {
  const auto lock = lock_machine();
  return !is_on_gpu(address) &&
         allocation_with(static_cast<const std::byte*>(address), 1) == nullptr;
}

/// As the driver does, it reads pageable memory at once, and waits if it writes any.
CUresult copy_rows(CUdeviceptr to, Index to_pitch, CUdeviceptr from, Index from_pitch, Index bytes,
                   Index rows, CUstream stream) {
  count("copies");
  auto* target = std::bit_cast<std::byte*>(to);
  const auto* source = std::bit_cast<const std::byte*>(from);
  if (!is_on_gpu(target) || !is_on_gpu(source)) count("host_copies");
  const Index span = (rows - 1) * from_pitch + bytes;
  const std::vector<std::byte> staged(source, source + (is_pageable(source) ? span : 0));
  enqueue(stream, [=] {
    const std::byte* first = is_on_gpu(source) ? reveal(source, span) : source;
    for (Index i = 0; i < rows; ++i) {
      std::byte* row = target + i * to_pitch;
      std::memcpy(is_on_gpu(row) ? reveal(row, bytes) : row,
                  (staged.empty() ? first : staged.data()) + i * from_pitch, bytes);
    }
  });
  return is_pageable(target) ? drain(stream) : CUDA_SUCCESS;
}

}  // namespace

void require(bool holds, std::string_view what) {
  if (holds) return;
  std::cerr << "emulated GPU: " << what << "\n";
  std::abort();
}

Index setting(const std::string& name, Index otherwise) {
  const char* text = std::getenv(("TILEWISE_EMULATED_" + name).c_str());
  return text == nullptr ? otherwise : std::stoll(text);
}

bool has_fault(std::string_view name) {
  const char* planted = std::getenv("TILEWISE_EMULATED_FAULT");
  return planted != nullptr && planted == name;
}

int gpu_of(const void* address) {
  const auto lock = lock_machine();
  const Ledger::Allocation* own = allocation_with(reveal(address), 1);
  return own == nullptr ? -1 : own->gpu;
}

void count(const std::string& what) {
  const auto lock = lock_machine();
  ++ledger().counts[what];
}

std::byte* reveal(const void* address) {
  return std::bit_cast<std::byte*>(std::bit_cast<std::uintptr_t>(address) ^ tag);
}

std::byte* reveal(const void* address, Index bytes) {
  const auto lock = lock_machine();
  std::byte* start = reveal(address);
  require(is_on_gpu(address) && allocation_with(start, bytes) != nullptr,
          "some bytes lie in no allocation");
  return start;
}

double read(const std::byte* tensor, DType dtype, Index entry) {
  const auto as = [&]<class T>(T) { return reinterpret_cast<const T*>(tensor)[entry]; };
  if (dtype == DType::f16) return as(_Float16());
  if (dtype == DType::bf16) return std::bit_cast<float>(std::uint32_t{as(std::uint16_t())} << 16);
  return dtype == DType::f32 ? as(0.0F) : as(0.0);
}

void write(std::byte* tensor, DType dtype, Index entry, double value) {
  const auto put = [&]<class T>(T number) { reinterpret_cast<T*>(tensor)[entry] = number; };
  if (dtype == DType::f64) return put(value);
  if (dtype == DType::f32) return put(static_cast<float>(value));
  if (dtype == DType::f16) return put(static_cast<_Float16>(value));
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  const auto rounded = static_cast<float>(std::ldexp(std::nearbyint(fraction * 256), exponent - 8));
  put(static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(rounded) >> 16));
}

double as_tf32(double value) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 13 << 13);
}

extern "C" {

/// For tests in the same process.
Index tilewise_emulated_count(const char* what) {
  const auto lock = lock_machine();
  return ledger().counts[what];
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  count("allocations");
  require(!is_capturing(), "an allocation during a capture");
  const auto lock = lock_machine();
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (static_cast<Index>(bytes) > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  auto* start = static_cast<std::byte*>(poisoned(bytes));
  ledger().allocations[start] = {static_cast<Index>(bytes), current_gpu()};
  *address = std::bit_cast<CUdeviceptr>(reveal(start));
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  return cuMemFreeHost(reveal(std::bit_cast<void*>(address)));
}

CUresult cuMemAllocHost(void** address, size_t bytes) {
  count("allocations");
  current_gpu();
  const auto lock = lock_machine();
  *address = poisoned(bytes);
  ledger().allocations[static_cast<std::byte*>(*address)] = {static_cast<Index>(bytes), -1};
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) {
  current_gpu();
  const auto lock = lock_machine();
  require(ledger().allocations.erase(static_cast<std::byte*>(address)) == 1,
          "freeing what was not allocated");
  std::free(address);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** results,
                                CUdeviceptr pointer) {
  if (count != 1 || *attributes != CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
    return CUDA_ERROR_NOT_SUPPORTED;
  const auto* address = std::bit_cast<const std::byte*>(pointer);
  const unsigned known = is_on_gpu(address) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  *static_cast<unsigned*>(*results) = is_pageable(address) ? 0 : known;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  const auto lock = lock_machine();
  *available = free_bytes();
  *total = capacity();
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  *bytes = capacity();
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return copy_rows(target, 0, source, 0, static_cast<Index>(bytes), 1, stream);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* box, CUstream stream) {
  if (box->Depth != 1 || box->WidthInBytes > std::min(box->srcPitch, box->dstPitch) ||
      box->Height > std::min(box->srcHeight, box->dstHeight) ||
      box->srcMemoryType != CU_MEMORYTYPE_UNIFIED || box->dstMemoryType != CU_MEMORYTYPE_UNIFIED)
    return CUDA_ERROR_INVALID_VALUE;
  return copy_rows(box->dstDevice, static_cast<Index>(box->dstPitch), box->srcDevice,
                   static_cast<Index>(box->srcPitch), static_cast<Index>(box->WidthInBytes),
                   static_cast<Index>(box->Height), stream);
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream stream) {
  enqueue(stream, [=] {
    std::memset(reveal(std::bit_cast<void*>(target), static_cast<Index>(bytes)), value, bytes);
  });
  return CUDA_SUCCESS;
}
}

}  // namespace tilewise::emulator
