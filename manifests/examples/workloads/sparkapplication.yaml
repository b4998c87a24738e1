# Needs Kubeflow's Spark operator with its webhook, and its service account. The driver starts
# alone and creates the executors, which start one by one.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: pi
spec:
  type: Scala
  mode: cluster
  image: spark:3.5.3
  sparkVersion: 3.5.3
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples_2.12-3.5.3.jar
  driver:
    schedulerName: berth
    serviceAccount: spark-operator-spark
  executor:
    schedulerName: berth
    instances: 2
    gpu: {name: nvidia.com/gpu, quantity: 1}
