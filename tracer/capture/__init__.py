"""Recording a run: module hooks give the tree, a function mode gives the operations, and nothing is patched."""
