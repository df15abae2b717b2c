#pragma once

#include "model/model.hpp"
#include "train/history.hpp"

namespace tilewise {

/// The JSON of `--report`. Numbers that are not finite become null.
std::string format_report(const History& history, const std::vector<Metric>& metrics, int ranks,
                          Index planned_bytes);

/// An entry of its "passes".
std::string format_pass(const Pass& pass, const std::vector<Metric>& metrics);

}  // namespace tilewise
