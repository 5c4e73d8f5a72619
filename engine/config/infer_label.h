#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"
#include "engine/config/sampler.h"
#include "engine/features/ip_ranges.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// Tells a label that is an amount from one that is a class.
class LabelNumbers {
 public:
  void Add(std::string_view cell, char delimiter);
  // A few strays among zeros and ones are mistakes, which the reader should report.
  bool AreAmounts() const {
    return distinct_.size() > kMostClasses && 20 * others_ > numbers_ && 10 * words_ < numbers_;
  }
  bool AreRates() const { return fractions_ > 0 && 100 * (numbers_ - shares_ + words_) <= numbers_; }
  bool MayBeClasses() const { return are_class_numbers_; }

 private:
  static constexpr size_t kMostClasses = 20;

  std::set<double> distinct_;
  int64_t numbers_ = 0;
  int64_t others_ = 0;
  int64_t words_ = 0;
  int64_t shares_ = 0;     // From 0 to 1.
  int64_t fractions_ = 0;  // Between them.
  bool are_class_numbers_ = true;
};

// Infers the classes, or the label's scale, and the output's starting bias.
class LabelSample {
 public:
  explicit LabelSample(const pb::Job& job)
      : is_class_(job.model().loss() != pb::Model::SQUARED && !job.label().rates()) {}

  void Add(std::string_view cell, char delimiter);
  // Whether the labels came in runs, which suggests that the file is sorted by them.
  bool LooksSorted() const;
  // Fills in what `job` leaves open.
  absl::Status Resolve(pb::Job& job) const;

 private:
  absl::Status ResolveClasses(pb::Label& label) const;
  // As the job is to have it, so that an estimator predicts the files' own words.
  std::string Spelled(const std::string& label) const {
    return spellings_.contains(label) ? spellings_.at(label) : label;
  }
  absl::Status ListClasses(pb::Label& label) const;
  absl::Status ResolveOtherClass(pb::Label& label) const;
  int64_t CountOf(const google::protobuf::RepeatedPtrField<std::string>& spellings) const;
  std::vector<std::string> CommonestFirst() const;

  bool is_class_;
  std::map<std::string, int64_t> counts_;
  std::map<std::string, std::string> spellings_;  // The first of yes and of no, whose case is folded.
  std::string previous_;
  int64_t rows_ = 0;
  int64_t runs_ = 0;
  std::vector<double> numbers_;
};

// Refuses files in which the rows that would be trained on, and have weight, are all of one class. `job` is
// complete.
absl::Status CheckSeveralClasses(Sampler& sampler, const IpRangeTables& ranges, const pb::Job& job);

}  // namespace tessera::engine
