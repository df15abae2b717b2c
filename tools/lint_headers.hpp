// The libraries' headers that `./run lint` parses once for all sources.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <complex>
#include <filesystem>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <variant>

#include "proto/experiment.pb.h"
