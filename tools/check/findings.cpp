#include "check/findings.hpp"

#include <algorithm>

namespace gemmloom::check {

using emulator::Event;

void Findings::add(Hazard hazard, std::string_view message, std::initializer_list<Event> events) {
  // One fault can come up millions of times, so nothing is copied until it is known to be new.
  const auto is_this = [&](const Finding& known) {
    return known.hazard == hazard &&
           std::ranges::equal(known.parties, events, [](const auto& party, const Event& event) {
             return party.statement.matches(event.operation, event.site);
           });
  };
  if (std::ranges::any_of(findings_, is_this)) return;
  findings_.push_back(emulator::make_finding(hazard, std::string(message), events));
  if (first_only_) throw emulator::Fault(findings_.back());
}

void Findings::add(const Finding& finding) {
  const auto is_this = [&](const Finding& known) {
    return known.hazard == finding.hazard &&
           std::ranges::equal(known.parties, finding.parties, {}, &Finding::Party::statement,
                              &Finding::Party::statement);
  };
  if (std::ranges::none_of(findings_, is_this)) findings_.push_back(finding);
}

}  // namespace gemmloom::check
