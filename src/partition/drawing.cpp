// Draws a report as a column of cards, one for each segment. Nested regions are indented below the card that
// holds them, and arrows on the right follow the values from the segment that makes them to those that use
// them.
#include <algorithm>
#include <map>

#include "base/text.h"
#include "partition/report.h"
#include "partition/wording.h"

namespace ferrule::partition {
namespace {

constexpr int64_t kMargin = 24;
constexpr int64_t kCardWidth = 640;
constexpr int64_t kIndent = 28;
constexpr int64_t kLine = 17;
constexpr int64_t kGap = 14;
constexpr int64_t kLaneWidth = 14;
constexpr int64_t kLabelWidth = 170;
constexpr size_t kMostLanes = 16;
constexpr size_t kColumns = 84;
constexpr size_t kMostLines = 24;

constexpr std::string_view kStyle = R"(<style>
text{font:12px ui-monospace,Menlo,Consolas,"DejaVu Sans Mono",monospace;fill:#1f2933;white-space:pre}
.head,.title,.note{font-family:system-ui,"Segoe UI","DejaVu Sans",sans-serif}
.head{font-size:17px;font-weight:bold}.title{font-size:13px;font-weight:bold}
.note{font-size:11px;fill:#52606d}.reason{fill:#8a4b08}
.compiled{fill:#e9f7f1;stroke:#1b8a6b}.fallback{fill:#fff5e5;stroke:#d9822b}.failed{fill:#fdecea;stroke:#c8372d}
.flow{fill:none;stroke:#7b8794;stroke-width:1.3}.nest{fill:none;stroke:#d9822b;stroke-dasharray:3 3}
</style>
)";

std::string escape(std::string_view text) {
  std::string out;
  for (char c : text) {
    if (c == '<' || c == '>' || c == '&') {
      out += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
    } else {
      out += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return out;
}

/// Cuts out the middle, since both ends of a path matter, and never within a UTF-8 character.
std::string shorten(const std::string& text, size_t width) {
  if (text.size() <= width) return text;
  const auto start_of_character = [&](size_t position) {
    while (position > 0 && (text[position] & 0xc0) == 0x80) --position;
    return position;
  };
  return cat(text.substr(0, start_of_character(width / 2 - 1)), "...",
             text.substr(start_of_character(text.size() - width / 2 + 2)));
}

struct Line {
  const char* style;
  std::string text;
};

std::vector<Line> lines_of(const Report::Segment& segment) {
  std::vector<Line> lines;
  const auto add_reason = [&](std::string_view reason) {
    while (!reason.empty()) {
      size_t end = reason.size() <= kColumns - 2 ? reason.size() : reason.rfind(' ', kColumns - 2);
      if (end == std::string_view::npos) end = std::min(reason.find(' '), reason.size());
      lines.push_back({"reason", cat("  ", reason.substr(0, end))});
      reason.remove_prefix(std::min(end + 1, reason.size()));
    }
  };
  if (segment.is_compiled) {
    for (std::string& names : tally(segment, kColumns)) lines.push_back({"op", std::move(names)});
  }
  for (const Report::Op& op : segment.ops) {
    if (op.reason.empty()) continue;
    lines.push_back({"op", describe(op)});
    add_reason(op.reason);
  }
  for (const std::string& failure : segment.failures) add_reason(failure);
  if (lines.size() > kMostLines) {
    const size_t hidden = lines.size() - kMostLines + 1;
    lines.resize(kMostLines - 1);
    lines.push_back({"note", cat("and ", hidden, " more lines in the text of the report")});
  }
  const std::string calls = describe_calls(segment);
  lines.push_back({"note", cat("in: ", describe(segment.inputs), "  |  out: ", describe(segment.outputs),
                               calls.empty() ? "" : "  |  ", calls)});
  return lines;
}

class Drawing {
 public:
  explicit Drawing(const Report& report) : report_(report) {
    for (const Report::Segment& segment : report.segments)
      right_ = std::max(right_, left(segment) + kCardWidth);
  }

  std::string draw() {
    draw_summary();
    for (const Report::Segment& segment : report_.segments) draw_card(segment);
    draw_flows();
    const int64_t width = right_ + kLabelWidth + std::ssize(lanes_) * kLaneWidth + kMargin;
    const int64_t height = y_ + kMargin - kGap;
    return cat(R"(<svg xmlns="http://www.w3.org/2000/svg" xml:space="preserve" width=")", width,
               R"(" height=")", height, R"(" viewBox="0 0 )", width, ' ', height, "\">\n", kStyle,
               R"(<rect width="100%" height="100%" fill="#fff"/>)", '\n', body_, "</svg>\n");
  }

 private:
  struct Card {
    int64_t top;
    int64_t bottom;
  };

  static int64_t left(const Report::Segment& segment) { return kMargin + segment.depth * kIndent; }

  void text(int64_t x, int64_t y, const char* style, std::string_view content, const char* anchor = "start") {
    body_ += cat("<text x=\"", x, "\" y=\"", y, "\" class=\"", style, "\" text-anchor=\"", anchor, "\">",
                 escape(content), "</text>\n");
  }

  void box(int64_t x, int64_t y, int64_t width, int64_t height, std::string_view attributes) {
    body_ += cat("<rect x=\"", x, "\" y=\"", y, "\" width=\"", width, "\" height=\"", height, "\" ",
                 attributes, "/>\n");
  }

  void draw_summary() {
    text(kMargin, kMargin + 12, "head", headline(report_));
    const int64_t compiled = report_.compiled_ops();
    const int64_t width = right_ - kMargin;
    box(kMargin, kMargin + 24, width, 8, R"(fill="#d9822b")");
    const int64_t total = compiled + report_.fallback_ops();
    box(kMargin, kMargin + 24, total == 0 ? width : width * compiled / total, 8, R"(fill="#1b8a6b")");
    y_ = kMargin + 52;
  }

  void draw_card(const Report::Segment& segment) {
    const std::vector<Line> lines = lines_of(segment);
    const int64_t x = left(segment);
    const int64_t height = 34 + std::ssize(lines) * kLine;
    const char* style = !segment.is_compiled ? "fallback" : runs_compiled(segment) ? "compiled" : "failed";
    box(x, y_, right_ - x, height, cat("rx=\"6\" class=\"", style, '"'));
    text(x + 12, y_ + 20, "title", title(segment));
    text(right_ - 12, y_ + 20, "note", shorten(segment.region, 56), "end");
    int64_t baseline = y_ + 22;
    for (const Line& line : lines) {
      const bool is_note = std::string_view(line.style) == "note";
      text(x + 12, baseline += kLine, line.style, is_note ? line.text : shorten(line.text, kColumns));
    }
    if (segment.parent >= 0) {
      body_ += cat("<path class=\"nest\" d=\"M", x - kIndent / 2, ' ', cards_[segment.parent].bottom, 'V',
                   y_ + 16, 'H', x, "\"/>\n");
    }
    cards_.push_back({y_, y_ + height});
    y_ += height + kGap;
  }

  /// The first lane that is free from `top` on, or else the one that is free soonest.
  int64_t take_lane(int64_t top, int64_t bottom) {
    auto lane = std::ranges::find_if(lanes_, [&](int64_t taken_until) { return taken_until < top; });
    if (lane == lanes_.end())
      lane = lanes_.size() < kMostLanes ? lanes_.insert(lane, 0) : std::ranges::min_element(lanes_);
    *lane = bottom;
    return lane - lanes_.begin();
  }

  void draw_flows() {
    std::map<std::string_view, size_t> makers;
    for (size_t user = 0; user < cards_.size(); ++user) {
      const Report::Segment& segment = report_.segments[user];
      std::map<size_t, std::vector<Report::Boundary>> flows;
      for (const Report::Boundary& input : segment.inputs) {
        const auto maker = makers.find(input.value);
        if (maker != makers.end() && input.source != "parameter") flows[maker->second].push_back(input);
      }
      int64_t arrival = cards_[user].top + 18;
      for (auto flow = flows.rbegin(); flow != flows.rend(); ++flow) {
        const int64_t departure = cards_[flow->first].bottom - 8;
        const int64_t x = right_ + kLabelWidth + take_lane(departure, arrival) * kLaneWidth;
        body_ += cat("<path class=\"flow\" d=\"M", right_, ' ', departure, 'H', x - 6, "q6 0 6 6V",
                     arrival - 6, "q0 6 -6 6H", right_ + 2, "m6 -4l-6 4l6 4\"/>\n");
        text(right_ + 14, arrival - 4, "note", describe(flow->second));
        arrival += kLine;
        if (arrival > cards_[user].bottom - 12) break;
      }
      for (const Report::Boundary& output : segment.outputs) makers[output.value] = user;
    }
  }

  const Report& report_;
  std::string body_;
  int64_t right_ = kMargin + kCardWidth;
  int64_t y_ = 0;
  std::vector<Card> cards_;
  /// How far down each is taken.
  std::vector<int64_t> lanes_;
};

}  // namespace

std::string to_svg(const Report& report) { return Drawing(report).draw(); }

}  // namespace ferrule::partition
