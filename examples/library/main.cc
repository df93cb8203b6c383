#include <opdiff/compare.h>
#include <opdiff/version.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: first_fault TARGET GOLDEN (with opdiff " << opdiff::Version() << ")\n";
    return 2;
  }
  try {
    const opdiff::Comparison comparison = opdiff::ComparePaths(argv[1], argv[2]);
    if (comparison.findings.empty()) {
      std::cout << comparison.screen;
      return comparison.verdict == opdiff::Comparison::Verdict::kIncomplete ? 2 : 0;
    }
    std::cout << comparison.findings[0].op << ": " << comparison.findings[0].pattern << '\n';
    return 1;
  } catch (const opdiff::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
