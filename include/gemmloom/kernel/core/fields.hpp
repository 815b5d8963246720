// A kernel's description lists its fields once. The list declares them, and lets the host print
// them.
#pragma once

#define GEMMLOOM_DECLARE_FIELD(Type, name, initial) Type name = initial;
#define GEMMLOOM_VISIT_FIELD(Type, name, initial) visit(#Type, #name, name);

/// `LIST(X)` calls X(type, name, default) for each field.
#define GEMMLOOM_FIELDS(LIST)                        \
  LIST(GEMMLOOM_DECLARE_FIELD)                       \
  template <class Visit>                             \
  constexpr void for_each_field(Visit visit) const { \
    LIST(GEMMLOOM_VISIT_FIELD)                       \
  }
