# clang-tidy's path analyser. It loses track of valarray and of Abseil's maps, so the three of its
# checks that then raise false alarms are left out. So is padding: options keep the order that users
# initialise them in.
Checks: >
  -*, clang-analyzer-*, -clang-analyzer-core.UndefinedBinaryOperatorResult,
  -clang-analyzer-cplusplus.NewDelete*, -clang-analyzer-optin.core.EnumCastOutOfRange,
  -clang-analyzer-optin.performance.Padding
ExtraArgs: [-Wno-unknown-warning-option, -Wno-deprecated-declarations]
WarningsAsErrors: '*'
HeaderFilterRegex: '.*'
