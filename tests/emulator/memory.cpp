#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <mutex>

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

  std::mutex mutex;
  std::map<std::byte*, Index> allocations;
  std::map<std::string, Index> counts;
};

Ledger& ledger() {
  static Ledger only;
  return only;
}

Index capacity() { return setting("BYTES", Index{16} << 30); }

Index free_bytes() {
  Index left = capacity();
  for (const auto& [start, bytes] : ledger().allocations) left -= bytes;
  return left;
}

void* poisoned(std::size_t bytes) {
  return std::memset(std::aligned_alloc(256, round_up(static_cast<Index>(bytes), 256)), 0xFF,
                     bytes);
}

bool is_on_gpu(const void* address) { return (std::bit_cast<std::uintptr_t>(address) & tag) != 0; }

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

void count(const std::string& what) {
  const std::scoped_lock lock(ledger().mutex);
  ++ledger().counts[what];
}

std::byte* reveal(const void* address) {
  return std::bit_cast<std::byte*>(std::bit_cast<std::uintptr_t>(address) ^ tag);
}

std::byte* reveal(const void* address, Index bytes) {
  const std::scoped_lock lock(ledger().mutex);
  std::byte* start = reveal(address);
  const auto after = ledger().allocations.upper_bound(start);
  require(is_on_gpu(address) && after != ledger().allocations.begin() &&
              start + bytes <= std::prev(after)->first + std::prev(after)->second,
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

cudaError_t cudaMalloc(void** address, size_t bytes) {
  count("allocations");
  const std::scoped_lock lock(ledger().mutex);
  if (static_cast<Index>(bytes) > free_bytes()) return cudaErrorMemoryAllocation;
  auto* start = static_cast<std::byte*>(poisoned(bytes));
  ledger().allocations[start] = static_cast<Index>(bytes);
  *address = reveal(start);
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  const cudaError_t status = cudaDeviceSynchronize();
  const std::scoped_lock lock(ledger().mutex);
  require(ledger().allocations.erase(reveal(address)) == 1, "freeing what was not allocated");
  std::free(reveal(address));
  return status;
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  count("allocations");
  *address = poisoned(bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  std::free(address);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  const std::scoped_lock lock(ledger().mutex);
  *available = free_bytes();
  *total = capacity();
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  count("copies");
  const auto size = static_cast<Index>(bytes);
  enqueue(stream, [=] {
    std::memcpy(is_on_gpu(target) ? reveal(target, size) : target,
                is_on_gpu(source) ? reveal(source, size) : source, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  enqueue(stream, [=] { std::memset(reveal(target, static_cast<Index>(bytes)), value, bytes); });
  return cudaSuccess;
}
}

}  // namespace tilewise::emulator
