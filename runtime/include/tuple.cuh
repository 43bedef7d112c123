// A tuple that is a plain aggregate, for the several results of a body and the states of folds.
#pragma once
#include "target/target.cuh"

namespace kl {

template <int I, class T> struct Item { T value; };
template <class Positions, class... Types> struct Items;
template <int... I, class... Types> struct Items<Indices<I...>, Types...> : Item<I, Types>... {};

template <class... Types> using Tuple = Items<IndicesBelow<sizeof...(Types)>, Types...>;

template <int I, class T> KL_FN T& get(Item<I, T>& item) { return item.value; }
template <int I, class T> KL_FN const T& get(const Item<I, T>& item) { return item.value; }

template <class... Types> KL_FN Tuple<Types...> tuple(Types... values) { return {{values}...}; }

template <class T> KL_FN Tuple<T> as_tuple(T value) { return {{value}}; }
template <class Positions, class... Types>
KL_FN Items<Positions, Types...> as_tuple(Items<Positions, Types...> values) { return values; }

// Turns N tuples, made one lane at a time, into a tuple of vectors.
template <int N, class Row> struct Columns;
template <int N, int... I, class... Types>
struct Columns<N, Items<Indices<I...>, Types...>> : Item<I, Vec<Types, N>>... {
  template <class MakeRow>
  KL_FN Columns(MakeRow make_row) {
    KL_LANES for (int j = 0; j < N; ++j) {
      const auto row = as_tuple(make_row(j));
      ((get<I>(*this).at[j] = get<I>(row)), ...);
    }
  }
};

template <int N, class MakeRow>
KL_FN auto for_lanes(MakeRow make_row) { return Columns<N, decltype(as_tuple(make_row(0)))>(make_row); }

}  // namespace kl
