<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>es_rerank</groupId>
  <artifactId>java-client-test</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>co.elastic.clients</groupId>
      <artifactId>elasticsearch-java</artifactId>
      <version>9.5.6</version>
    </dependency>
  </dependencies>
</project>
