// Folds are monoids. Each has a State with an `identity` and an associative `merge`, and
//   absorb(state, values, first, step)   takes in a vector whose indices are first + j * step
//   result(state, count)                 gives the value that the body sees.
// A fold that REPEATS is run again from `resume(state)` until `is_settled(state)`.
// Working a vector at a time spreads the cost of a rescale, a division or an index search.
#pragma once
#include "math_policies.cuh"
#include "tuple.cuh"

namespace kl::fold {

// Pairwise, which is accurate, and parallel on every target.
template <class T, int N, class Combine>
KL_FN T tree(const Vec<T, N>& values, Combine combine) {
  static_assert((N & (N - 1)) == 0, "vector widths are powers of two");
  if constexpr (N == 1) {
    return values.at[0];
  } else if constexpr (N == 2) {
    return combine(values.at[0], values.at[1]);
  } else {
    Vec<T, N / 2> halves;
    KL_LANES for (int j = 0; j < N / 2; ++j) halves.at[j] = combine(values.at[j], values.at[j + N / 2]);
    return tree(halves, combine);
  }
}

// The sum of term(j) for j < N.
template <int N, class Term>
KL_FN auto total(Term term) {
  return tree(get<0>(for_lanes<N>(term)), [](auto a, auto b) KL_LAMBDA { return a + b; });
}

// The least j < N that passes a test, given that one does.
template <int N, class Test>
KL_FN int first_where(Test test) {
  const auto candidates = for_lanes<N>([&](int j) KL_LAMBDA { return test(j) ? j : N - 1; });
  return tree(get<0>(candidates), [](int a, int b) KL_LAMBDA { return a < b ? a : b; });
}

// A fold whose state is a single value, kept as an array of D would keep it.
template <class Self, class D>
struct Simple {
  using State = Compute<D>;

  template <class T, int N>
  static KL_FN void absorb(State& state, const Vec<T, N>& values, i64, i64) {
    const auto merge = [](State a, State b) KL_LAMBDA { return Self::merge(a, b); };
    if constexpr (IS_SAME<T, D>) {
      state = merge(state, tree(values, merge));
    } else {
      const auto terms = for_lanes<N>([&](int j) KL_LAMBDA { return cast<D>(values.at[j]); });
      state = merge(state, tree(get<0>(terms), merge));
    }
  }
  static KL_FN State result(State state, i64) { return state; }
};

template <class D>
struct Sum : Simple<Sum<D>, D> {
  static KL_FN Compute<D> identity() { return 0; }
  static KL_FN Compute<D> merge(Compute<D> a, Compute<D> b) { return cast<D>(add(a, b)); }
};

template <class D>
struct Prod : Simple<Prod<D>, D> {
  static KL_FN Compute<D> identity() { return 1; }
  static KL_FN Compute<D> merge(Compute<D> a, Compute<D> b) { return cast<D>(multiply(a, b)); }
};

template <class T>
struct Max : Simple<Max<T>, T> {
  static KL_FN T identity() { if constexpr (IS_FLOAT<T>) return -infinity<T>(); else return LOWEST<T>; }
  static KL_FN T merge(T a, T b) { return maximum(a, b); }
  static KL_FN bool beats(T a, T b) { return a > b; }
};

template <class T>
struct Min : Simple<Min<T>, T> {
  static KL_FN T identity() { if constexpr (IS_FLOAT<T>) return infinity<T>(); else return HIGHEST<T>; }
  static KL_FN T merge(T a, T b) { return minimum(a, b); }
  static KL_FN bool beats(T a, T b) { return a < b; }
};

// Statistics of integers are taken in f64, where they neither wrap nor lose the low digits.
template <class D> using Floating = If<IS_FLOAT<Compute<D>>, D, f64>;

template <class D>
struct Mean : Sum<Floating<D>> {
  using T = Compute<Floating<D>>;
  static KL_FN T result(T sum, i64 count) { return sum / T(count); }
};

// The first index of the extreme value, where NaN is the most extreme.
template <class Extreme>
struct Arg {
  using T = typename Extreme::State;
  struct State { T value; i64 index; };

  static KL_FN State identity() { return {Extreme::identity(), HIGHEST<i64>}; }
  static KL_FN bool beats(T a, T b) { return Extreme::beats(a, b) | ((a != a) & (b == b)); }

  static KL_FN State merge(State a, State b) {
    const bool take_b = beats(b.value, a.value) | (!beats(a.value, b.value) & (b.index < a.index));
    return {take_b ? b.value : a.value, take_b ? b.index : a.index};
  }

  // A thread meets its indices in rising order, so only a strictly better value needs a search.
  template <int N>
  static KL_FN void absorb(State& state, const Vec<T, N>& values, i64 first, i64 step) {
    const T best = tree(values, [](T a, T b) KL_LAMBDA { return Extreme::merge(a, b); });
    if (!(beats(best, state.value) | (state.index == HIGHEST<i64>))) return;
    const int position = best == best ? first_where<N>([&](int j) KL_LAMBDA { return values.at[j] == best; })
                                      : first_where<N>([&](int j) KL_LAMBDA { return values.at[j] != values.at[j]; });
    state = {best, first + position * step};
  }
  static KL_FN i64 result(State state, i64) { return state.index; }
};

template <class T> using ArgMax = Arg<Max<T>>;
template <class T> using ArgMin = Arg<Min<T>>;

// The sum of squared deviations from the mean, in one pass and without cancellation (Chan et al.).
template <class D>
struct SquaredDeviations {
  using T = Compute<Floating<D>>;
  struct State { T count, mean, squares; };

  static KL_FN State identity() { return {0, 0, 0}; }

  // For a count, which is neither subnormal nor zero, f32's approximation is good to the last place.
  static KL_FN T one_over(T count) {
    if constexpr (IS_SAME<T, f32>) return approximate_reciprocal(count);
    else return 1 / count;
  }

  static KL_FN State merge(State a, State b) {
    const T count = a.count + b.count, share = b.count * one_over(maximum(count, T(1))), gap = b.mean - a.mean;
    const T mean = a.count > 0 ? a.mean + gap * share : b.mean;
    return {count, mean, a.squares + b.squares + gap * (gap * (a.count * share))};
  }

  // Sums deviations from a pivot, and corrects for its distance from the mean. That cancels up to a
  // factor of N, so a wide vector first finds its own mean; a narrow one goes on from the state's.
  template <class X, int N>
  static KL_FN void absorb(State& state, const Vec<X, N>& values, i64, i64) {
    constexpr bool IS_WIDE = N > 16;
    const State before = IS_WIDE ? identity() : state;
    T pivot = before.count > 0 ? before.mean : T(values.at[0]);
    const auto deviation = [&](int j) KL_LAMBDA { return T(values.at[j]) - pivot; };
    if constexpr (IS_WIDE) pivot += total<N>(deviation) * (T(1) / N);

    const T sum = total<N>(deviation), shift = sum * one_over(before.count + N);
    const T squares = total<N>([&](int j) KL_LAMBDA { return deviation(j) * deviation(j); });
    // Rounding can leave the difference just below 0, and overflow at -inf if the squares are fused into it.
    const State after{before.count + N, pivot + shift, before.squares + fabs(squares - sum * shift)};
    state = IS_WIDE ? merge(state, after) : after;
  }

  // Squares that overflow leave inf - inf. A value that is not finite shows in the mean as well.
  static KL_FN T result(State state, i64) {
    const bool overflowed = state.squares != state.squares && fabs(state.mean) < infinity<T>();
    return overflowed ? infinity<T>() : state.squares;
  }
};

// exp(x) for x <= 0. Scaling x costs the result as many units as x's own rounding has.
template <class T>
KL_FN T decay(T x) {
  if constexpr (IS_SAME<T, f32>) return approximate_exp2(x * Cheap::LOG2_E);
  else return kl::exp(x);
}

// sum(exp(x - max(x))), in the same pass as the maximum. The shift is the largest x, kept finite so
// that inf - inf cannot arise.
template <class D>
struct ShiftedExponentials {
  using T = Compute<Floating<D>>;
  struct State { T shift, sum; };

  static KL_FN State identity() { return {lowest<T>(), 0}; }

  static KL_FN State merge(State a, State b) {
    const T shift = maximum(a.shift, b.shift);
    return {shift, a.sum * decay(a.shift - shift) + b.sum * decay(b.shift - shift)};
  }

  template <class X, int N>
  static KL_FN void absorb(State& state, const Vec<X, N>& values, i64, i64) {
    const T top = T(tree(values, [](X a, X b) KL_LAMBDA { return maximum(a, b); }));
    const T shift = maximum(state.shift, minimum(top, largest<T>()));
    const T added = total<N>([&](int j) KL_LAMBDA { return decay(T(values.at[j]) - shift); });
    state = {shift, state.sum * decay(state.shift - shift) + added};
  }

  // An infinite maximum makes a term NaN.
  static KL_FN T result(State state, i64) {
    return where((state.sum > 0) & (state.sum < infinity<T>()), state.sum, not_a_number<T>());
  }
};

// A knock-out round and those after it: the largest value ends up first, and each loser keeps a place.
template <int PAIRS, class T, int N>
KL_FN void knock_out(Vec<T, N>& values) {
  if constexpr (PAIRS > 0) {
    KL_LANES for (int j = 0; j < PAIRS; ++j) {
      const T a = values.at[j], b = values.at[j + PAIRS];
      values.at[j] = maximum(a, b), values.at[j + PAIRS] = minimum(a, b);
    }
    knock_out<PAIRS / 2>(values);
  }
}

// For a logarithm, that sum is kept as 1 + rest. Where one x stands out, the maximum's own 1 would
// round the other terms away, and they are all that the logarithm is made of.
template <class D>
struct LogSumExp {
  using T = Compute<Floating<D>>;
  struct State { T shift, rest; };

  static KL_FN State identity() { return {lowest<T>(), -1}; }

  // One factor is 1. The other is what the lower state's maximum comes to.
  static KL_FN State merge(State a, State b) {
    const T shift = maximum(a.shift, b.shift), of_a = decay(a.shift - shift), of_b = decay(b.shift - shift);
    return {shift, a.rest * of_a + b.rest * of_b + of_a * of_b};
  }

  template <class X, int N>
  static KL_FN void absorb(State& state, const Vec<X, N>& values, i64, i64) {
    Vec<T, N> losers;
    KL_LANES for (int j = 0; j < N; ++j) losers.at[j] = T(values.at[j]);
    knock_out<N / 2>(losers);

    // The winner meets the state's maximum. Infinity stays a term, since the shift cannot hold it.
    const T top = losers.at[0], shift = maximum(state.shift, minimum(top, largest<T>()));
    losers.at[0] = where(top > shift, top, minimum(top, state.shift));
    const auto terms = get<0>(for_lanes<N>([&](int j) KL_LAMBDA { return decay(losers.at[j] - shift); }));
    const T rescale = where(losers.at[0] == state.shift, terms.at[0], T(1));  // if it lost, its rest falls with it
    state = {shift, state.rest * rescale + total<N>([&](int j) KL_LAMBDA { return terms.at[j]; })};
  }
  static KL_FN T result(State state, i64) { return state.shift + log1p(state.rest); }
};

// sum(exp(x - max(x))) - 1.
template <class D>
struct LesserExponentials : LogSumExp<D> {
  using typename LogSumExp<D>::T;
  static KL_FN T result(typename LogSumExp<D>::State state, i64) {
    return where((state.rest > -1) & (state.rest < infinity<T>()), state.rest, not_a_number<T>());
  }
};

// The t for which sum(maximum(x - t, 0)) is 1. Each round solves for the elements above the last
// round's t, which only rises and soon stops (Michelot).
template <class D>
struct SimplexShift {
  using T = Compute<Floating<D>>;
  struct State { T floor, sum, count; };

  static KL_FN State identity() { return {-infinity<T>(), 0, 0}; }
  static KL_FN State merge(State a, State b) { return {maximum(a.floor, b.floor), a.sum + b.sum, a.count + b.count}; }

  template <class X, int N>
  static KL_FN void absorb(State& state, const Vec<X, N>& values, i64, i64) {
    const auto if_above = [&](int j, T term) KL_LAMBDA { return where(T(values.at[j]) <= state.floor, T(0), term); };
    state.sum += total<N>([&](int j) KL_LAMBDA { return if_above(j, T(values.at[j])); });
    state.count += total<N>([&](int j) KL_LAMBDA { return if_above(j, 1); });
  }
  // Where the 1 is lost in rounding, t reaches the largest element, and leaves none above it.
  static KL_FN T result(State state, i64) { return where(state.count == 0, state.floor, (state.sum - 1) / state.count); }

  static KL_FN bool is_settled(State state) { return !(result(state, 0) > state.floor); }
  static KL_FN State resume(State state) { return {is_settled(state) ? state.floor : result(state, 0), 0, 0}; }
};

template <class Fold> constexpr bool REPEATS = false;
template <class D> constexpr bool REPEATS<SimplexShift<D>> = true;

// Sets where a fold's next round starts, and says whether it needs one.
template <class Fold, class State>
KL_FN bool goes_on(State& start, const State& state) {
  if constexpr (REPEATS<Fold>) return start = Fold::resume(state), !Fold::is_settled(state);
  else return false;
}

// Several folds that are run in one pass over the data: itself a monoid, on tuples.
template <class Positions, class... Folds> struct Product;
template <int... I, class... Folds>
struct Product<Indices<I...>, Folds...> {
  using State = Tuple<typename Folds::State...>;
  using Results = Tuple<decltype(Folds::result(Folds::identity(), 0))...>;

  static constexpr bool REPEATS = (fold::REPEATS<Folds> || ...);

  static KL_FN State identity() { return tuple(Folds::identity()...); }
  static KL_FN bool goes_on(State& start, const State& state) {
    return (fold::goes_on<Folds>(get<I>(start), get<I>(state)) | ...);
  }
  static KL_FN State merge(const State& a, const State& b) { return tuple(Folds::merge(get<I>(a), get<I>(b))...); }

  template <class Terms>
  static KL_FN void absorb(State& state, const Terms& terms, i64 first, i64 step) {
    (Folds::absorb(get<I>(state), get<I>(terms), first, step), ...);
  }
  static KL_FN Results result(const State& state, i64 count) { return tuple(Folds::result(get<I>(state), count)...); }
};

template <class... Folds> using Together = Product<IndicesBelow<sizeof...(Folds)>, Folds...>;

// What a body knows of one row. A fold over the result of another takes a further pass.
template <class... Passes>
struct Row {
  i64 count;
  Tuple<typename Passes::Results...> results;

  static constexpr int PASSES = sizeof...(Passes);
  template <int P, class T> static KL_FN T pick(const Item<P, T>&);
  template <int P> using Pass = decltype(pick<P>(Tuple<Passes...>{}));
};

template <int PASS, int I, class... Passes>
KL_FN auto folded(const Row<Passes...>& row) { return get<I>(get<PASS>(row.results)); }

}  // namespace kl::fold
