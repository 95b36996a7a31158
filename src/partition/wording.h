// The phrases that the report's text and drawing share.
#pragma once

#include <string>
#include <vector>

#include "partition/report.h"

namespace ferrule::partition {

/// False also for a compiled segment whose every call ran on the host.
bool runs_compiled(const Report::Segment& segment);
int64_t count_ops(const Report::Segment& segment);

std::string headline(const Report& report);
std::string title(const Report::Segment& segment);
/// The counted ops, as "aten::add x3, aten::relu", in lines of about `width` characters.
std::vector<std::string> tally(const Report::Segment& segment, size_t width);
/// Empty before the first call.
std::string describe_calls(const Report::Segment& segment);
std::string describe(const Report::Op& op);
std::string describe(const Report::Boundary& boundary);
/// For example "2 values, 1.5 KiB".
std::string describe(const std::vector<Report::Boundary>& boundaries);

}  // namespace ferrule::partition
