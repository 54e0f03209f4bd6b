#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace embsim {

/// An estimate, or one end of its range. The low end has the fewest misses.
enum class Guess : std::uint8_t { low, likely, high };
inline constexpr std::array kGuesses{Guess::low, Guess::likely, Guess::high};

/// A value for each guess.
template <class T>
struct Guesses {
  T& operator[](Guess guess) { return values[static_cast<int>(guess)]; }
  const T& operator[](Guess guess) const { return values[static_cast<int>(guess)]; }

  std::array<T, kGuesses.size()> values{};
};

inline Guesses<double> operator*(Guesses<double> guesses, double factor) {
  for (double& value : guesses.values) value *= factor;
  return guesses;
}

inline Guesses<double>& operator+=(Guesses<double>& sum, const Guesses<double>& more) {
  for (const Guess guess : kGuesses) sum[guess] += more[guess];
  return sum;
}

/// Makes the range run from the least of the guesses to the greatest.
inline Guesses<double> in_order(const Guesses<double>& guesses) {
  const auto [low, high] = std::ranges::minmax(guesses.values);
  return {{low, guesses[Guess::likely], high}};
}

/// A count of misses, with a range for chance, and for a cache that may still be settling if its
/// cold start took a large share of the trace.
inline Guesses<double> measured_misses(double misses, double lookups, double cold_share) {
  const double deviation = std::sqrt(misses * (1 - misses / std::max(1.0, lookups)));
  const double noise = deviation * (2 + 0.1 * cold_share * std::sqrt(lookups));
  return {{std::max(0.0, misses - noise), misses, std::min(lookups, misses + noise)}};
}

}  // namespace embsim
