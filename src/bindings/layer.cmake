# Libraries and further targets of this layer.
