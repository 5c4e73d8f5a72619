#include "engine/features/words.h"

#include <utf8proc.h>

#include <array>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "engine/features/cell.h"

namespace tessera::engine {

bool ForEachWord(std::string_view text, absl::FunctionRef<bool(uint64_t)> use) {
  absl::InlinedVector<char, 128> word;
  const auto end_word = [&] {
    if (word.empty()) return true;
    const uint64_t hash = HashBytes(Composed({word.data(), word.size()}));
    word.resize(0);
    return use(hash);
  };
  bool stands_alone = false;  // Of the word so far.
  while (!text.empty()) {
    int32_t code = 0;
    const ptrdiff_t size =
        absl::ascii_isascii(text[0])
            ? 0
            : utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    const int category = size > 0 ? utf8proc_category(code) : 0;
    // A byte of another code page counts as a letter.
    const bool is_letter = size < 0 || absl::ascii_isalnum(text[0]) ||
                           (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO);
    const bool is_mark = category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
    if (!is_mark) {
      const bool follows_one = std::exchange(stands_alone, code >= 0x3040 && code <= 0x9fff);
      if ((!is_letter || stands_alone || follows_one) && !end_word()) return false;
    }
    if (is_letter && size > 0) {
      std::array<uint8_t, 4> bytes{};
      word.insert(word.end(), bytes.begin(),
                  bytes.begin() + utf8proc_encode_char(utf8proc_tolower(code), bytes.data()));
    } else if (is_letter) {
      word.push_back(absl::ascii_tolower(text[0]));
    }
    text.remove_prefix(std::max<ptrdiff_t>(size, 1));
  }
  return end_word();
}

}  // namespace tessera::engine
