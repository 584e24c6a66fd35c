#include "elementwise/cast.hpp"

#include "elementwise/elementwise.hpp"
#include "movement/copy.hpp"

namespace ferrule::dense {

void Cast::define(Definition& op) const {
  const Input x = stridedInput(op, "x", kAllTypes);
  const DataType type = code == kToField ? typeNumbered(to) : op.shapeInput("like").type();
  if (type == x.type()) return defineIdentity(op, x);
  declareConversion(op, ElementwiseTensors(op, {x}, type));
}

}  // namespace ferrule::dense
