#include "worker/data/parquet/arrow/column_text.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>
#include <arrow/util/formatting.h>

#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <stdexcept>

namespace pawl {
namespace {

using Type = arrow::Type;

// Adds the text of the value at an index.
using Writer = std::function<void(int64_t index, std::string& text)>;

template <typename Number, typename... Format>
void WriteNumber(Number number, std::string& text, Format... format) {
  std::array<char, 64> digits;
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format...).ptr);
}

// As Python does, but for its ".0", which is no part of an id. NaN is how pandas says null.
template <typename Real>
void WriteReal(Real number, std::string& text) {
  if (std::isnan(number)) return;
  const bool plain =
      number == 0 || (std::abs(number) >= Real(1e-4) && std::abs(number) < Real(1e16));
  WriteNumber(number, text, plain ? std::chars_format::fixed : std::chars_format::scientific);
}

template <typename Array>
Writer NumberWriter(const arrow::Array& array) {
  return [&values = static_cast<const Array&>(array)](int64_t index, std::string& text) {
    if constexpr (std::is_floating_point_v<typename Array::value_type>) {
      WriteReal(values.Value(index), text);
    } else {
      WriteNumber(values.Value(index), text);
    }
  };
}

template <typename Array>
Writer BytesWriter(const arrow::Array& array) {
  return [&values = static_cast<const Array&>(array)](int64_t index, std::string& text) {
    text += values.GetView(index);
  };
}

// With all of its scale's digits, and never an exponent.
template <typename Decimal>
Writer DecimalWriter(const arrow::Array& array) {
  const size_t scale = static_cast<const arrow::DecimalType&>(*array.type()).scale();
  return [&values = static_cast<const arrow::FixedSizeBinaryArray&>(array), scale](
             int64_t index, std::string& text) {
    std::string digits = Decimal(values.GetValue(index)).ToIntegerString();
    const size_t sign = digits.starts_with('-') ? 1 : 0;
    if (digits.size() - sign <= scale) digits.insert(sign, scale + 1 + sign - digits.size(), '0');
    if (scale > 0) digits.insert(digits.size() - scale, 1, '.');
    text += digits;
  };
}

// Writers choose the unit and whether to name UTC, so neither shows: no zone, and no zeros at the
// end of a fraction.
template <typename Time>
Writer TimeWriter(const arrow::Array& array) {
  return [&values = static_cast<const arrow::NumericArray<Time>&>(array),
          format = arrow::internal::StringFormatter<Time>(array.type().get())](
             int64_t index, std::string& text) mutable {
    format(values.Value(index), [&](std::string_view time) {
      if (time.ends_with('Z')) time.remove_suffix(1);
      if (time.find('.') != time.npos) time = time.substr(0, time.find_last_not_of('0') + 1);
      if (time.ends_with('.')) time.remove_suffix(1);
      text += time;
    });
  };
}

Writer UuidWriter(const arrow::Array& array) {
  return [&values = static_cast<const arrow::FixedSizeBinaryArray&>(array)](int64_t index,
                                                                            std::string& text) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    size_t place = 0;
    for (const unsigned char byte : values.GetView(index)) {
      if (place == 4 || place == 6 || place == 8 || place == 10) text += '-';
      text += {kDigits[byte >> 4], kDigits[byte & 0xf]};
      ++place;
    }
  };
}

// Empty unless the array has plain values. It must outlive the result.
Writer WriterOf(const arrow::Array& array) {
  switch (array.type_id()) {
    case Type::NA:
      return [](int64_t, std::string&) {};
    case Type::BOOL:
      return
          [&values = static_cast<const arrow::BooleanArray&>(array)](
              int64_t index, std::string& text) { text += values.Value(index) ? "true" : "false"; };
    case Type::HALF_FLOAT:
      return [&values = static_cast<const arrow::HalfFloatArray&>(array)](int64_t index,
                                                                          std::string& text) {
        WriteReal(arrow::util::Float16::FromBits(values.Value(index)).ToFloat(), text);
      };
    case Type::INT8:
      return NumberWriter<arrow::Int8Array>(array);
    case Type::INT16:
      return NumberWriter<arrow::Int16Array>(array);
    case Type::INT32:
      return NumberWriter<arrow::Int32Array>(array);
    case Type::INT64:
      return NumberWriter<arrow::Int64Array>(array);
    case Type::UINT8:
      return NumberWriter<arrow::UInt8Array>(array);
    case Type::UINT16:
      return NumberWriter<arrow::UInt16Array>(array);
    case Type::UINT32:
      return NumberWriter<arrow::UInt32Array>(array);
    case Type::UINT64:
      return NumberWriter<arrow::UInt64Array>(array);
    case Type::FLOAT:
      return NumberWriter<arrow::FloatArray>(array);
    case Type::DOUBLE:
      return NumberWriter<arrow::DoubleArray>(array);
    case Type::DURATION:
      return NumberWriter<arrow::DurationArray>(array);
    case Type::STRING:
    case Type::BINARY:
      return BytesWriter<arrow::BinaryArray>(array);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return BytesWriter<arrow::LargeBinaryArray>(array);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return BytesWriter<arrow::BinaryViewArray>(array);
    case Type::FIXED_SIZE_BINARY:
      return BytesWriter<arrow::FixedSizeBinaryArray>(array);
    case Type::DECIMAL32:
      return DecimalWriter<arrow::Decimal32>(array);
    case Type::DECIMAL64:
      return DecimalWriter<arrow::Decimal64>(array);
    case Type::DECIMAL128:
      return DecimalWriter<arrow::Decimal128>(array);
    case Type::DECIMAL256:
      return DecimalWriter<arrow::Decimal256>(array);
    case Type::DATE32:
      return TimeWriter<arrow::Date32Type>(array);
    case Type::DATE64:
      return TimeWriter<arrow::Date64Type>(array);
    case Type::TIME32:
      return TimeWriter<arrow::Time32Type>(array);
    case Type::TIME64:
      return TimeWriter<arrow::Time64Type>(array);
    case Type::TIMESTAMP:
      return TimeWriter<arrow::TimestampType>(array);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      const arrow::Array& words = *coded.dictionary();
      const Writer write = WriterOf(words);
      if (!write) return {};
      return [&coded, &words, write](int64_t index, std::string& text) {
        const int64_t word = coded.GetValueIndex(index);
        if (word < 0 || word >= words.length()) {
          throw std::runtime_error("an index is outside its dictionary");
        }
        if (words.IsValid(word)) write(word, text);
      };
    }
    case Type::EXTENSION: {
      const auto& extended = static_cast<const arrow::ExtensionArray&>(array);
      const bool uuid = extended.extension_type()->extension_name() == "arrow.uuid";
      return uuid ? UuidWriter(*extended.storage()) : WriterOf(*extended.storage());
    }
    default:
      return {};
  }
}

void AppendValues(const arrow::Array& array, const Writer& write, int64_t first, int64_t count,
                  ColumnText& column) {
  for (int64_t index = first; index < first + count; ++index) {
    if (array.IsValid(index)) write(index, column.text);
    column.starts.push_back(column.text.size());
  }
}

// Calls `visit` with the array as its own type if it is one of lists, and says whether it is.
template <typename Visit>
bool VisitLists(const arrow::Array& array, const Visit& visit) {
  switch (array.type_id()) {
    case Type::LIST:
      visit(static_cast<const arrow::ListArray&>(array));
      return true;
    case Type::LARGE_LIST:
      visit(static_cast<const arrow::LargeListArray&>(array));
      return true;
    case Type::LIST_VIEW:
      visit(static_cast<const arrow::ListViewArray&>(array));
      return true;
    case Type::LARGE_LIST_VIEW:
      visit(static_cast<const arrow::LargeListViewArray&>(array));
      return true;
    case Type::FIXED_SIZE_LIST:
      visit(static_cast<const arrow::FixedSizeListArray&>(array));
      return true;
    default:
      return false;
  }
}

}  // namespace

ParquetColumn::Kind KindOf(const std::shared_ptr<arrow::DataType>& type) {
  using enum ParquetColumn::Kind;
  const arrow::Result<std::shared_ptr<arrow::Array>> empty = arrow::MakeArrayOfNull(type, 0);
  if (!empty.ok()) return kUnreadable;
  ParquetColumn::Kind kind = WriterOf(**empty) ? kValue : kUnreadable;
  VisitLists(**empty, [&](const auto& lists) {
    if (WriterOf(*lists.values())) kind = kList;
  });
  return kind;
}

int FloatBitsOf(const arrow::DataType& type) {
  switch (type.id()) {
    case Type::HALF_FLOAT:
      return 11;
    case Type::FLOAT:
      return 24;
    case Type::DOUBLE:
      return 53;
    case Type::DICTIONARY:
      return FloatBitsOf(*static_cast<const arrow::DictionaryType&>(type).value_type());
    case Type::EXTENSION:
      return FloatBitsOf(*static_cast<const arrow::ExtensionType&>(type).storage_type());
    default:
      return type.num_fields() == 1 ? FloatBitsOf(*type.field(0)->type()) : 0;
  }
}

void AppendRows(const arrow::Array& array, ColumnText& column) {
  const bool has_lists = VisitLists(array, [&](const auto& lists) {
    const arrow::Array& items = *lists.values();
    const Writer write = WriterOf(items);
    for (int64_t row = 0; row < lists.length(); ++row) {
      if (lists.IsValid(row)) {
        AppendValues(items, write, lists.value_offset(row), lists.value_length(row), column);
      }
      column.lists.push_back(column.starts.size() - 1);
    }
  });
  if (!has_lists) AppendValues(array, WriterOf(array), 0, array.length(), column);
}

}  // namespace pawl
