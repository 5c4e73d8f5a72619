#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tessera::engine {

// Text that stays text in an element or an attribute, whatever its bytes.
std::string EscapeHtml(std::string_view text);

struct Chart {
  struct Series {
    std::string name;
    std::vector<std::pair<double, double>> points;
    bool is_scatter = false;
  };

  std::string title;
  std::string x_name;
  std::vector<Series> series;  // Two at most.
  bool has_diagonal = false;
  std::vector<std::pair<double, std::string>> x_labels;  // In place of round numbers.
};

// A figure, or nothing if there are no points.
std::string DrawChart(const Chart& chart);

}  // namespace tessera::engine
