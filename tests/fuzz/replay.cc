// Stands in for libFuzzer's main in builds without it: runs the target once on each file of a folder.
#include <iterator>

#include "tests/fuzz/fuzzing.h"

// A target's own mutator refers to it, but is never called here.
extern "C" size_t LLVMFuzzerMutate(uint8_t* /*data*/, size_t size, size_t /*most*/) { return size; }

int main(int argc, char** argv) {
  using tessera::engine::test::Require;
  Require(argc == 2 && !std::filesystem::is_empty(argv[1]), "the argument is a folder of inputs");
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    std::puts(entry.path().c_str());
    std::fflush(stdout);
    std::ifstream file(entry.path(), std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  }
}
