#include "tests/fuzz/choices.h"

#include <array>
#include <bit>
#include <cmath>
#include <string>
#include <vector>

namespace pawl::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Reflection;

// One value of a field. In a list, the position after the last adds a value.
struct FieldValue {
  template <typename Get, typename GetRepeated>
  uint64_t Integer(Get get, GetRepeated get_repeated) const {
    if (!field->is_repeated()) return (reflection.*get)(*message, field);
    return is_new ? 0 : (reflection.*get_repeated)(*message, field, position);
  }

  template <typename Value>
  void Write(void (Reflection::*set)(google::protobuf::Message*, const FieldDescriptor*, Value)
                 const,
             void (Reflection::*add)(google::protobuf::Message*, const FieldDescriptor*, Value)
                 const,
             std::type_identity_t<Value> value) const {
    (reflection.*(field->is_repeated() ? add : set))(message, field, std::move(value));
    if (!field->is_repeated() || is_new) return;
    reflection.SwapElements(message, field, position, reflection.FieldSize(*message, field) - 1);
    reflection.RemoveLast(message, field);
  }

  google::protobuf::Message* message;
  const Reflection& reflection;
  const FieldDescriptor* field;
  int position = 0;
  bool is_new = false;
};

void EditField(Choices& choices, google::protobuf::Message& message);

void EditValue(Choices& choices, const FieldValue& at) {
  using R = Reflection;
  switch (at.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return at.Write(&R::SetInt32, &R::AddInt32,
                      choices.Integer(at.Integer(&R::GetInt32, &R::GetRepeatedInt32)));
    case FieldDescriptor::CPPTYPE_INT64:
      return at.Write(&R::SetInt64, &R::AddInt64,
                      choices.Integer(at.Integer(&R::GetInt64, &R::GetRepeatedInt64)));
    case FieldDescriptor::CPPTYPE_UINT32:
      return at.Write(&R::SetUInt32, &R::AddUInt32,
                      choices.Integer(at.Integer(&R::GetUInt32, &R::GetRepeatedUInt32)));
    case FieldDescriptor::CPPTYPE_UINT64:
      return at.Write(&R::SetUInt64, &R::AddUInt64,
                      choices.Integer(at.Integer(&R::GetUInt64, &R::GetRepeatedUInt64)));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return at.Write(&R::SetDouble, &R::AddDouble, choices.Real());
    case FieldDescriptor::CPPTYPE_FLOAT:
      return at.Write(&R::SetFloat, &R::AddFloat, choices.Real());
    case FieldDescriptor::CPPTYPE_BOOL:
      return at.Write(&R::SetBool, &R::AddBool, choices.Below(2) == 1);
    case FieldDescriptor::CPPTYPE_STRING:
      return at.Write(&R::SetString, &R::AddString, std::string(choices.Bytes()));
    case FieldDescriptor::CPPTYPE_ENUM: {
      const google::protobuf::EnumDescriptor& type = *at.field->enum_type();
      return at.Write(&R::SetEnum, &R::AddEnum, type.value(choices.Below(type.value_count())));
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (at.is_new) return EditField(choices, *at.reflection.AddMessage(at.message, at.field));
      return EditField(
          choices, at.field->is_repeated()
                       ? *at.reflection.MutableRepeatedMessage(at.message, at.field, at.position)
                       : *at.reflection.MutableMessage(at.message, at.field));
  }
}

void EditField(Choices& choices, google::protobuf::Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const Reflection& reflection = *message.GetReflection();
  if (type.field_count() == 0) return;
  // Mostly a field that is there, since that is where the receiver looks.
  std::vector<const FieldDescriptor*> present;
  reflection.ListFields(message, &present);
  const size_t how = choices.Below(8);
  const FieldDescriptor* field = present.empty() || how < 2
                                     ? type.field(choices.Below(type.field_count()))
                                     : present[choices.Below(present.size())];
  const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  if (how == 2 && !present.empty()) {
    return size > 0 ? reflection.RemoveLast(&message, field)
                    : reflection.ClearField(&message, field);
  }
  FieldValue value = {&message, reflection, field};
  if (field->is_repeated()) {
    value.position = choices.Below(size + 1);
    value.is_new = value.position == size;
  }
  EditValue(choices, value);
}

}  // namespace

std::string_view Choices::Take(size_t count) {
  const std::string_view taken = bytes_.substr(0, count);
  bytes_.remove_prefix(taken.size());
  return taken;
}

uint8_t Choices::Byte() { return empty() ? 0 : Take(1)[0]; }

std::string_view Choices::Bytes() { return Take(Byte()); }

uint64_t Choices::Word() {
  uint64_t word = 0;
  for (const uint8_t byte : Take(sizeof word)) word = word << 8 | byte;
  return word;
}

uint64_t Choices::Integer(uint64_t old) {
  const uint8_t byte = Byte();
  const uint64_t small = byte % 32;
  switch (byte / 32) {
    case 0:
      return small;
    case 1:
      return old + 1 + small / 8;
    case 2:
      return old - 1 - small / 8;
    case 3:
      return ~(small / 4);
    case 4:
      return uint64_t{1} << small;
    case 5:
      return (uint64_t{2} << small) - 1;
    case 6:
      return uint64_t{1} << (32 + small);
    default:
      return Word();
  }
}

double Choices::Real() {
  constexpr std::array<double, 10> kReals = {0,      1,      -1,       0.5,       1e300,
                                             -1e300, 5e-324, INFINITY, -INFINITY, NAN};
  const size_t index = Below(kReals.size() + 1);
  return index < kReals.size() ? kReals[index] : std::bit_cast<double>(Word());
}

void Edit(Choices& choices, google::protobuf::Message& message) {
  // Choosing among all of them at once makes a deep value as likely as a shallow one.
  std::vector<google::protobuf::Message*> parts = {&message};
  for (size_t i = 0; i < parts.size(); ++i) {
    google::protobuf::Message* part = parts[i];
    const Reflection& reflection = *part->GetReflection();
    std::vector<const FieldDescriptor*> present;
    reflection.ListFields(*part, &present);
    for (const FieldDescriptor* field : present) {
      if (field->message_type() == nullptr) continue;
      if (!field->is_repeated()) parts.push_back(reflection.MutableMessage(part, field));
      for (int k = 0; field->is_repeated() && k < reflection.FieldSize(*part, field); ++k) {
        parts.push_back(reflection.MutableRepeatedMessage(part, field, k));
      }
    }
  }
  EditField(choices, *parts[choices.Below(parts.size())]);
}

}  // namespace pawl::fuzz
